// What C++ adds: constructors, lambdas and exceptions.

#include "check.h"

#include <stdexcept>
#include <string>

static std::string greeting(40, 'x');

TEST(constructors_have_run_in_the_guest) {
    greeting = "the host's";
    auto length = [](sandgate_arg *, size_t) { return static_cast<int>(greeting.size()); };
    CHECK(result_of(sandbox_with(settings()), length) == 40);
}

GUEST(throws) { throw std::runtime_error("out of sand"); }

GUEST(catches) {
    try {
        return throws(args, arg_count);
    } catch (const std::exception &error) {
        return static_cast<int>(strlen(error.what()));
    }
}

TEST(an_exception_stays_in_the_guest) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    CHECK(result_of(sandbox, catches) == 11);
    try {
        FAILS(CALL0(sandbox, throws), SANDGATE_FAULT_ABORT, "out of sand");
        FAILS(sandgate_snapshot(sandbox, throws, nullptr, 0), SANDGATE_FAULT_ABORT, "out of sand");
    } catch (...) {
        CHECK(!"an exception has reached the host");
    }
    CHECK(result_of(sandbox, catches) == 11);
}
