/* The configuration file: one JSON object, every key optional. */
#pragma once

#include "protocol/params.h"

#define SYSTEM_CONFIG "/etc/colld/colld.json"

struct config {
    const char *path; /* NULL without a file */
    json_t *json;     /* holds the strings and lists */
    const char *socket, *node;
    gid_t socket_group;    /* -1 without one */
    unsigned host_threads; /* 0 to go by the cores */
    uint64_t timeout_ms;
    uint64_t storage_bytes;
    json_t *gpus, *groups; /* may be NULL */
};

extern struct config config;

/* path may be NULL. Errors name the file, and the line or key. */
bool config_load(const char *path, struct error *error);

/* The settings for workers_start: the configured workers, or else one for each card. */
json_t *config_workers(struct error *error);

bool config_declare_groups(struct error *error);

/* Finds what would stop a start, without a socket or a worker. It leaves the groups declared. */
bool config_check(struct error *error);
