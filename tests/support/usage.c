#include "tests/support/usage.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "protocol/util.h"

int64_t usage_descriptors(pid_t pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    int64_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char target[32] = "";
        count += readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
                 strcmp(target, "anon_inode:[timerfd]") != 0;
    }
    closedir(folder);
    return count;
}

static int64_t sum_lines(pid_t pid, const char *name,
                         int64_t (*value_of)(const char *line, const char *key), const char *key) {
    char path[64], line[1024];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    int64_t sum = 0;
    while (fgets(line, sizeof line, file))
        sum += value_of(line, key);
    fclose(file);
    return sum;
}

static int64_t one_if_found(const char *line, const char *key) {
    return strstr(line, key) != NULL;
}

static int64_t number_after(const char *line, const char *key) {
    return strncmp(line, key, strlen(key)) == 0 ? strtoll(line + strlen(key) + 1, NULL, 10) : 0;
}

int64_t usage_shared_mappings(pid_t pid) {
    return sum_lines(pid, "maps", one_if_found, "-s ");
}

int64_t usage_bytes(pid_t pid, const char *field) {
    return sum_lines(pid, "status", number_after, field) * (int64_t)KiB;
}
