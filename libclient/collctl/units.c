#include "units.h"

#include <pwd.h>

#include "protocol/util.h"
#include "table.h"

static void print_scaled(FILE *out, double value, double step, const char *const *units) {
    const char *const *unit = units;

    for (; value >= step && unit[1]; unit++)
        value /= step;
    fprintf(out, "%.*f %s", unit != units, value, *unit);
}

void print_bytes(FILE *out, const json_t *bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", NULL};
    print_scaled(out, json_number_value(bytes), KiB, units);
}

void print_duration(FILE *out, const json_t *ns) {
    static const char *const units[] = {"ns", "us", "ms", "s", NULL};
    print_scaled(out, json_number_value(ns), 1000, units);
}

void print_user(FILE *out, const json_t *uid) {
    const struct passwd *user = getpwuid((uid_t)json_integer_value(uid));
    if (user)
        fputs(user->pw_name, out);
    else
        print_value(out, uid);
}

struct version_text cuda_version_text(long long version) {
    struct version_text result;
    snprintf(result.text, sizeof(result.text), "%lld.%lld", version / 1000, version % 1000 / 10);
    return result;
}

struct version_text nccl_version_text(long long version) {
    struct version_text result;
    snprintf(result.text, sizeof(result.text), "%lld.%lld.%lld", version / 10000,
             version % 10000 / 100, version % 100);
    return result;
}
