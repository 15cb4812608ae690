#include "protocol/footprint.h"

#include <utlist.h>

/* A hash of the node's address, which no client chooses, serves as the random priority. */
static uint64_t priority(const struct extent *node) {
    uint64_t mixed = (uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static int side_of(const struct extent *tree, const struct extent *node) {
    return node->start != tree->start ? node->start > tree->start
                                      : (uintptr_t)node > (uintptr_t)tree;
}

static struct extent *refresh(struct extent *tree) {
    tree->subtree_end = tree->end;
    for (int side = 0; side < 2; side++)
        if (tree->children[side])
            tree->subtree_end = MAX(tree->subtree_end, tree->children[side]->subtree_end);
    return tree;
}

static struct extent *insert(struct extent *tree, struct extent *node) {
    if (!tree) {
        node->children[0] = node->children[1] = NULL;
        return refresh(node);
    }
    int side = side_of(tree, node);
    struct extent *child = tree->children[side] = insert(tree->children[side], node);
    if (priority(child) <= priority(tree))
        return refresh(tree);
    tree->children[side] = child->children[!side];
    child->children[!side] = refresh(tree);
    return refresh(child);
}

static struct extent *join(struct extent *low, struct extent *high) {
    if (!low || !high)
        return low ? low : high;
    if (priority(low) > priority(high)) {
        low->children[1] = join(low->children[1], high);
        return refresh(low);
    }
    high->children[0] = join(low, high->children[0]);
    return refresh(high);
}

static struct extent *erase(struct extent *tree, struct extent *node) {
    if (tree == node)
        return join(node->children[0], node->children[1]);
    int side = side_of(tree, node);
    tree->children[side] = erase(tree->children[side], node);
    return refresh(tree);
}

static bool overlaps(struct extent_set *set, const struct extent *extent) {
    if (extent->start < set->list_end && set->list_start < extent->end) {
        for (struct extent *node = TAKE(set->list), *next; node; node = next) {
            next = node->children[1];
            set->tree = insert(set->tree, node);
        }
    }
    const struct extent *tree = set->tree;
    while (tree && (tree->start >= extent->end || tree->end <= extent->start)) {
        const struct extent *low = tree->children[0];
        tree = low && low->subtree_end > extent->start ? low : tree->children[1];
    }
    return tree;
}

bool footprint_collides_with_array(struct footprint *footprint, enum role role,
                                   const struct extent *extent) {
    return extent->start < extent->end &&
           (overlaps(&footprint->writes, extent) ||
            (role_is_output(role) && overlaps(&footprint->reads, extent)));
}

static struct extent_set *set_for(struct footprint *footprint, enum role role) {
    return role_is_output(role) ? &footprint->writes : &footprint->reads;
}

void footprint_add_array(struct footprint *footprint, enum role role, struct extent *node) {
    struct extent_set *set = set_for(footprint, role);
    if (node->start >= node->end)
        return;
    set->list_start = set->list ? MIN(set->list_start, node->start) : node->start;
    set->list_end = set->list ? MAX(set->list_end, node->end) : node->end;
    node->subtree_end = 0;
    DL_APPEND2(set->list, node, children[0], children[1]);
}

void footprint_remove_array(struct footprint *footprint, enum role role, struct extent *node) {
    struct extent_set *set = set_for(footprint, role);
    if (node->start >= node->end)
        return;
    if (node->subtree_end)
        set->tree = erase(set->tree, node);
    else
        DL_DELETE2(set->list, node, children[0], children[1]);
}

bool footprint_collides(struct footprint *footprint, const struct extent extents[N_ROLES]) {
    for (enum role role = 0; role < N_ROLES; role++)
        if (footprint_collides_with_array(footprint, role, &extents[role]))
            return true;
    return false;
}

void footprint_add(struct footprint *footprint, struct extent extents[N_ROLES]) {
    for (enum role role = 0; role < N_ROLES; role++)
        footprint_add_array(footprint, role, &extents[role]);
}

void footprint_remove(struct footprint *footprint, struct extent extents[N_ROLES]) {
    for (enum role role = 0; role < N_ROLES; role++)
        footprint_remove_array(footprint, role, &extents[role]);
}
