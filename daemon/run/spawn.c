#include "daemon/run/spawn.h"

#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "protocol/util.h"

/* A worker that loaded the stand-in for NCCL would be a client of the colld that it serves. */
static void drop_stand_in(json_t *entries, const char *name, const char *separators) {
    const char *entry = json_string_value(json_object_get(entries, name));
    AUTO_FREE char *kept = entry && strstr(entry, NCCL_FOLDER) ? strdup(entry) : NULL;
    if (!kept)
        return;
    char *end = kept + strlen(name) + 1;
    for (const char *item = entry + strlen(name) + 1; *item; item += strspn(item, separators)) {
        size_t length = strcspn(item, separators);
        if (length && !memmem(item, length, NCCL_FOLDER, strlen(NCCL_FOLDER))) {
            end = mempcpy(end, item, length);
            *end++ = ':';
        }
        item += length;
    }
    size_t length = (size_t)(end - kept) - (end[-1] == ':');
    json_object_set_new(entries, name, json_stringn_nocheck(kept, length));
}

/* Each entry is NAME=value, by name. */
static json_t *merge_environment(json_t *overrides) {
    json_t *entries = json_object(), *value;
    const char *name;

    for (char **entry = environ; *entry; entry++) {
        AUTO_FREE char *key = strndup(*entry, strcspn(*entry, "="));
        json_object_set_new_nocheck(entries, key, json_string_nocheck(*entry));
    }
    json_object_foreach(overrides, name, value)
        json_object_set_new(entries, name, json_sprintf("%s=%s", name, json_string_value(value)));
    drop_stand_in(entries, "LD_PRELOAD", ": ");
    drop_stand_in(entries, "LD_LIBRARY_PATH", ":;");
    return entries;
}

pid_t spawn_gpu_program(const char *argument, const int *fds, size_t n_fds, int first_fd,
                        json_t *environment) {
    /* Resolved once: after an upgrade the link names a deleted file. */
    static char path[PATH_MAX];
    if (!*path) {
        AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
        if (!self)
            return -1;
        snprintf(path, sizeof(path), "%s/colld-gpu", dirname(self));
    }

    json_auto_t *entries = merge_environment(environment);
    AUTO_FREE const char **variables = calloc(json_object_size(entries) + 1, sizeof(*variables));
    if (!variables)
        return -1;
    const char *name, **variable = variables;
    json_t *entry;
    json_object_foreach(entries, name, entry)
        *variable++ = json_string_value(entry);

    /* Two steps, so that no descriptor is overwritten before it has been moved. */
    posix_spawn_file_actions_t actions;
    int spare = first_fd + (int)n_fds;
    for (size_t i = 0; i < n_fds; i++)
        spare = MAX(spare, fds[i] + 1);
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < (int)n_fds; i++)
        posix_spawn_file_actions_adddup2(&actions, fds[i], spare + i);
    for (int i = 0; i < (int)n_fds; i++) {
        posix_spawn_file_actions_adddup2(&actions, spare + i, first_fd + i);
        posix_spawn_file_actions_addclose(&actions, spare + i);
    }

    /* Its own process group keeps Ctrl-C from ending it before colld has wound down. */
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

    const char *arguments[] = {path, argument, NULL};
    pid_t pid;
    int failure =
        posix_spawn(&pid, path, &actions, &attributes, (char **)arguments, (char **)variables);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    return failure ? -1 : pid;
}
