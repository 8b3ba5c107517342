# shellcheck shell=bash
# An emulated machine that runs this machine's programs, and the parts that .ci/arm makes its own of.
# Source it after lib.sh.
# shellcheck disable=SC2154 # lib.sh sets $cache and $scratch

# Otherwise a failed download inside $(...) would be cached.
shopt -s inherit_errexit

# The machine's files.
root=$scratch/root

# With ERMS, the kernel and glibc clear and copy memory with instructions that QEMU runs byte by byte.
# shellcheck disable=SC2034 # for the callers of `emulate`
emulated_cpu=max,la57=off,erms=off

# Whether mpk can run without the emulator. EMULATE=1 says no.
has_keys() { [ -z "${EMULATE:-}" ] && grep -qw ospke /proc/cpuinfo; }

# Prints the path of the kernel that a Debian meta-package names. It is unpacked, not installed.
kernel_of() {
    local kernel=$cache/$1.vmlinuz download=$scratch/$1 package
    if [ ! -f "$kernel" ]; then
        apt_get update >&2
        package=$(apt-cache depends "$1" | awk '$1 == "Depends:" { print $2; exit }')
        mkdir "$download"
        (cd "$download" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package") >&2
        dpkg-deb --fsys-tarfile "$download"/*.deb |
            tar -xO --wildcards './boot/vmlinuz-*' >"$kernel.partial"
        mv "$kernel.partial" "$kernel"
    fi
    echo "$kernel"
}

# download_from_debian RELEASE ARCHITECTURE PACKAGE: prints the path of the package's file. For a kernel's
# meta-package it is the one that has the kernel. apt gets a state of its own, so this machine's stays as it is.
download_from_debian() {
    local file=$cache/$3-$1-$2.deb own=$scratch/apt-$1-$2 package=$3
    local private=(-o APT::Sandbox::User="$(id -un)" -o Dir::Cache="$own" -o Dir::State::Lists="$own"
        -o Dir::State::status=/dev/null -o Dir::Etc::SourceList="$own.list" -o Dir::Etc::SourceParts=-
        -o APT::Architecture="$2" -o APT::Architectures="$2" -o Acquire::Languages=none)
    if [ ! -f "$file" ]; then
        if [ ! -d "$own" ]; then
            mkdir -p "$own/partial"
            apt_get update >&2
            # From the mirror that this machine uses.
            apt-get indextargets --format "deb \$(REPO_URI) $1 main" 'Codename: bookworm' | sort -u >"$own.list"
            apt-get -qq "${private[@]}" update >&2
        fi
        [[ $3 != linux-image-* ]] ||
            package=$(apt-cache "${private[@]}" depends "$3" | awk '$1 == "Depends:" { print $2; exit }')
        (cd "$own" && apt-get -qq "${private[@]}" download "$package") >&2
        mv "$own/$package"_*.deb "$file"
    fi
    echo "$file"
}

# Makes the folders of $root.
start_root() {
    mkdir -p "$root"/{bin,dev,etc,proc,sys,tmp,usr/{bin,lib,share}}
    cp /etc/passwd "$root/etc"
}

# Installs the emulator, and starts $root with busybox.
prepare_emulator() {
    [ "$(uname -m)" = x86_64 ] || fail "the emulated machines run this machine's binaries: x86-64 only"
    apt_install busybox-static cpio qemu-system-x86 xz-utils
    start_root
    cp /bin/busybox "$root/bin"
}

# Copies into $root the shared libraries that these programs or libraries need.
add_libraries_of() {
    ldd "$@" | grep -oP '\s\K/\S+' | sort -u | xargs cp --dereference --parents -t "$root"
}

# Copies these files and folders into $root, under the same paths.
add_files() {
    cp --recursive --dereference --preserve=timestamps --parents -t "$root" "$@"
}

add_fonts_and_locale() {
    add_files /etc/fonts /usr/share/fontconfig /usr/share/fonts/truetype/dejavu /usr/lib/locale/C.utf8
}

# Copies into $root Python's standard library, without its tests.
add_python_library() {
    local python=usr/lib/python3.11
    tar -c -C / --dereference --anchored --exclude $python/test --exclude "$python/config-*" $python |
        tar -x -C "$root"
    add_libraries_of /$python/lib-dynload/*.so
}

# run_qemu SECONDS PROGRAM KERNEL KERNEL_OPTIONS [ARGUMENTS]: boots the initrd, and keeps what it prints.
run_qemu() {
    timeout --foreground "$1" "$2" -accel tcg -m 4G -nodefaults -nic none -display none -serial stdio \
        -no-reboot -kernel "$3" -initrd "$scratch/initrd" "${@:5}" \
        -append "$4 loglevel=1 oops=panic panic=-1 mitigations=off ${boot_options:-}" </dev/null |
        sed -u 's/\r//' | tee "$scratch/console"
}

# run_machine KERNEL CPU: boots the initrd once.
run_machine() {
    # When the kernel patches its own code, this QEMU may let another processor run a stale int3, which
    # is fatal. So the others wait for init, and the kernel never patches in a change of clocks.
    local options="maxcpus=1 noreplace-smp tsc=reliable console=ttyS0"
    # shellcheck disable=SC2086 # several words
    run_qemu 900 qemu-system-x86_64 "$1" "$options" -cpu "$2" ${processors:--smp 2}
}

# Whether, before the commands began, the kernel died of such an int3 or gave up waiting for a processor.
# Nothing else earns another boot.
emulator_spoilt_the_boot() {
    grep -qE ' int3: 0000 \[#|^a processor did not start' "$scratch/console" &&
        ! grep -q 'CPUs with protection keys' "$scratch/console"
}

# write_initrd COMMANDS: packs $root, with an init that runs the shell commands.
write_initrd() {
    cat >"$root/init" <<EOF
#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/2 /dev/stderr
mount -t tmpfs tmpfs /tmp
ip link set lo up
${first:-}
for switch in /sys/devices/system/cpu/cpu[1-9]*/online; do
    [ ! -e \$switch ] || echo 1 >\$switch || { dmesg | tail -n 5; echo "a processor did not start"; poweroff -f; }
done
echo "Linux \$(uname -r), CPUs with protection keys: \$(grep -cw ospke /proc/cpuinfo)"
$1
echo "the commands exited with \$?"
poweroff -f
EOF
    chmod +x "$root/init"
    (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$scratch/initrd"
}

check_commands() {
    grep -q '^the commands exited with 0$' "$scratch/console" || fail "the run under QEMU failed"
}

# emulate KERNEL_PACKAGE CPU COMMANDS: boots $root and runs the shell commands, which must succeed.
# What the machine prints is also left in $scratch/console. The commands in $first run while there is
# still one processor, as any should that make the kernel patch itself.
emulate() {
    local kernel boot
    kernel=$(kernel_of "$1")
    write_initrd "$3"
    for boot in 1 2 3; do
        [ $boot -eq 1 ] || step "QEMU spoilt the boot before the commands began: boot $boot of 3"
        run_machine "$kernel" "$2"
        emulator_spoilt_the_boot || break
    done
    check_commands
}
