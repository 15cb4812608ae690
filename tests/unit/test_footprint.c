/* The footprint's trees against a comparison of every pair of extents. */
#include "protocol/footprint.h"
#include "tests/support/random.h"
#include "tests/unit/unit.h"

#define N_ENTRIES 100
#define N_CHANGES 10000

struct entry {
    bool running;
    struct extent extents[N_ROLES];
};

static bool entries_collide(const struct entry *one, const struct entry *other) {
    for (enum role i = 0; i < N_ROLES; i++) {
        for (enum role j = 0; j < N_ROLES; j++) {
            const struct extent *a = &one->extents[i], *b = &other->extents[j];
            if ((role_is_output(i) || role_is_output(j)) &&
                MAX(a->start, b->start) < MIN(a->end, b->end))
                return true;
        }
    }
    return false;
}

static bool collides_with_any(const struct entry *entries, const struct entry *entry) {
    for (size_t i = 0; i < N_ENTRIES; i++)
        if (entries[i].running && entries_collide(&entries[i], entry))
            return true;
    return false;
}

static void check_changes(uint64_t seed, uint64_t space, uint64_t drift) {
    struct entry entries[N_ENTRIES] = {0};
    struct footprint footprint = {0};

    for (int change = 0; change < N_CHANGES; change++) {
        struct entry *entry = &entries[random_below(&seed, N_ENTRIES)];
        if (entry->running) {
            footprint_remove(&footprint, entry->extents);
            entry->running = false;
            continue;
        }
        for (enum role role = 0; role < N_ROLES; role++) {
            uint64_t start = (uint64_t)change * drift + random_below(&seed, space);
            uint64_t length = one_in(&seed, 2) ? 0 : random_size(&seed, 40);
            entry->extents[role] = (struct extent){start, start + length};
        }
        bool collides = collides_with_any(entries, entry);
        assert_int_equal(footprint_collides(&footprint, entry->extents), collides);
        if (!collides) {
            footprint_add(&footprint, entry->extents);
            entry->running = true;
        }
    }
    for (size_t i = 0; i < N_ENTRIES; i++)
        if (entries[i].running)
            footprint_remove(&footprint, entries[i].extents);
    assert_true(!footprint.reads.tree && !footprint.reads.list);
    assert_true(!footprint.writes.tree && !footprint.writes.list);
}

static void finds_collisions_in_crowded_memory(void **state) {
    check_changes(1, 60, 0);
}

static void finds_collisions_among_many_operations(void **state) {
    check_changes(2, 4000, 0);
}

static void finds_collisions_among_rising_addresses(void **state) {
    check_changes(3, 60, 30);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_collisions_in_crowded_memory),
        cmocka_unit_test(finds_collisions_among_many_operations),
        cmocka_unit_test(finds_collisions_among_rising_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
