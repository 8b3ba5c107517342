#include <stddef.h>
#include <string.h>

#include "parser.h"

static const TSLanguage *json;
static TSLanguage crashing;

static bool lex(TSLexer *lexer, TSStateId state) {
    bool found = json->lex_fn(lexer, state);
    if (!found && lexer->lookahead == '@') {
        /* Position-independent programs leave this address unmapped. */
        *(volatile char *)0xdead0 = 1;
    }
    return found;
}

const TSLanguage *add_lexer_bug(const TSLanguage *original) {
    json = original;
    /* A grammar from before ABI 15 ends where `name` would be. */
    memcpy(&crashing, json, json->abi_version < 15 ? offsetof(TSLanguage, name) : sizeof crashing);
    crashing.lex_fn = lex;
    return &crashing;
}
