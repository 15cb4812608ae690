/* Whether the requests of a match describe one operation. Nothing has been touched yet. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/operations/match.h"

#define MOST_VALUES_NAMED 4

/* Something that all ranks must say alike: a number, one of some names, or a string. */
struct term {
    const char *name;
    uint64_t number;
    const char *const *names;
    bool is_string;
    const char *string;
};

enum {
    N_TERMS = 9
};

static void list_terms(const struct request *request, struct term terms[N_TERMS]) {
#define METHOD_NAME(NAME, name, ...) name,
    static const char *const method_names[] = {METHOD_LIST(METHOD_NAME)};
    const struct operation *operation = request->operation;
    enum method method = operation->method;
    bool is_pair = methods[method].family == FAMILY_PAIR;
    bool count_is_own = method_takes(method, P(CAPACITY) | P(COUNTS));

    terms[0] = (struct term){"job", .is_string = true, .string = request->member->job};
    terms[1] = (struct term){"operation", is_pair ? 0 : method, method_names};
    terms[2] = (struct term){"dtype", operation->dtype, dtype_names};
    terms[3] = (struct term){"op", operation->op, op_names};
    terms[4] = (struct term){"root", is_pair ? 0 : operation->root};
    terms[5] = (struct term){"count", count_is_own ? 0 : operation->count};
    terms[6] = (struct term){"width", operation->width};
    terms[7] = (struct term){"height", operation->height};
    terms[8] = (struct term){"name", .is_string = true, .string = request->description->name};
}

static bool terms_agree(const struct term *a, const struct term *b) {
    return a->number == b->number &&
           (a->string && b->string ? strcmp(a->string, b->string) == 0 : a->string == b->string);
}

static struct term term_of(const struct match *match, uint32_t i, size_t which) {
    struct term terms[N_TERMS];
    list_terms(match->requests[i], terms);
    return terms[which];
}

static void print_term(FILE *out, const struct term *term) {
    if (term->is_string)
        fprintf(out, term->string ? "\"%s\"" : "none", term->string);
    else if (term->names)
        fputs(term->names[term->number], out);
    else
        fprintf(out, "%" PRIu64, term->number);
}

/* The ranks that share a request's term, and how many requests that is. */
static uint32_t find_supporters(const struct match *match, const struct term *term, size_t which,
                                struct rank_set *ranks) {
    uint32_t n = 0;
    *ranks = (struct rank_set){0};
    for (uint32_t i = 0; i < match->n; i++) {
        struct term other = term_of(match, i, which);
        if (terms_agree(term, &other)) {
            rank_set_add(ranks, match->requests[i]->operation->rank);
            n++;
        }
    }
    return n;
}

static bool report_disagreement(const struct match *match, size_t which, struct error *error) {
    struct rank_set supporters, majority = {0};
    bool named[MAX_RANKS] = {false};
    unsigned n_values = 0;

    error_set(error, ERROR_MISMATCH, "the ranks of group \"%s\" disagree on the %s",
              match->requests[0]->member->group->name, term_of(match, 0, which).name);
    FILE *out = fmemopen(error->message, sizeof(error->message) - 1, "a");
    for (uint32_t i = 0; i < match->n; i++) {
        if (named[i])
            continue;
        struct term term = term_of(match, i, which);
        if (2 * find_supporters(match, &term, which, &supporters) > match->n)
            majority = supporters;
        for (uint32_t j = i; j < match->n; j++) {
            struct term other = term_of(match, j, which);
            named[j] |= terms_agree(&term, &other);
        }
        if (out && n_values++ < MOST_VALUES_NAMED) {
            fprintf(out, "%s %s %s ", i ? ";" : ":", rank_set_describe(&supporters).text,
                    rank_set_size(&supporters) == 1 ? "has" : "have");
            print_term(out, &term);
        }
    }
    if (out)
        fclose(out);
    for (uint32_t i = 0; i < match->n; i++)
        if (!rank_set_has(&majority, match->requests[i]->operation->rank))
            rank_set_add(&error->ranks, match->requests[i]->operation->rank);
    return false;
}

/* Each share of an uneven operation, as its sender and its receiver see it. */
static bool check_shares(const struct match *match, struct error *error) {
    for (uint32_t from = 0; from < match->n; from++) {
        struct layout sent = operation_layout(match->requests[from]->operation, ROLE_SEND);
        for (uint32_t to = 0; sent.starts && to < match->n; to++) {
            struct layout received = operation_layout(match->requests[to]->operation, ROLE_RECV);
            uint64_t expected = layout_length(&received, received.starts ? from : 0);
            if (layout_length(&sent, to) == expected)
                continue;
            error_set(error, ERROR_MISMATCH,
                      "the ranks of group \"%s\" disagree on the counts: rank %u sends %" PRIu64
                      " elements to rank %u, which expects %" PRIu64,
                      match->requests[0]->member->group->name, from, layout_length(&sent, to), to,
                      expected);
            rank_set_add(&error->ranks, from);
            rank_set_add(&error->ranks, to);
            return false;
        }
    }
    return true;
}

bool match_check_agreement(struct match *match, struct error *error) {
    struct term first[N_TERMS], other[N_TERMS];
    size_t first_difference = N_TERMS;

    list_terms(match->requests[0], first);
    for (uint32_t i = 1; i < match->n; i++) {
        list_terms(match->requests[i], other);
        for (size_t which = 0; which < first_difference; which++)
            if (!terms_agree(&first[which], &other[which]))
                first_difference = which;
    }
    if (first_difference < N_TERMS)
        return report_disagreement(match, first_difference, error);
    return !method_takes(match->operation->method, P(COUNTS) | P(SEND_COUNTS)) ||
           check_shares(match, error);
}
