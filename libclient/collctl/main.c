/* collctl's command line. The table of commands drives parsing, help and dispatch. */
#include <err.h>
#include <langinfo.h>
#include <locale.h>
#include <string.h>

#include "collctl.h"

struct command {
    const char *name;
    const char *operand; /* up to two words, in brackets if optional; or NULL */
    const char *summary;
    int (*run)(const struct invocation *invocation);
    const struct argp *options; /* its own, or NULL */
    bool takes_rest;            /* the operand is a command line */
};

static const struct command commands[] = {
    {"status", NULL, "Show the node, its GPUs and its communicators", command_status},
    {"nodes", NULL, "List the nodes of the cluster", command_nodes},
    {"gpus", NULL, "List the node's GPUs", command_gpus},
    {"groups", NULL, "List the groups", command_groups},
    {"group", "NAME", "Show a group's seats and what they are waiting for", command_group},
    {"clients", NULL, "List the node's clients and their seats", command_clients},
    {"buffers", NULL, "List the memory that clients have registered", command_buffers},
    {"values", "[GROUP]", "List the published values", command_values},
    {"top", NULL, "Watch each group's rates and its slowest rank", command_top, &top_argp},
    {"events", "[GROUP]", "Follow joins, losses and failures", command_events, &events_argp},
    {"trace", "GROUP", "Show a group's recent operations", command_trace, &trace_argp},
    {"metrics", NULL, "Print the counters for Prometheus", command_metrics, &metrics_argp},
    {"doctor", NULL, "Check the node, and say what to change", command_doctor, &doctor_argp},
    {"create", "GROUP SIZE", "Create a group", command_create, &create_argp},
    {"abort", "GROUP", "Fail a group's operations until its ranks recover", command_abort,
     &abort_argp},
    {"destroy", "GROUP", "Remove a group, with its values and its trace", command_destroy},
    {"evict", "CLIENT", "Disconnect a client and free its seats", command_evict, &evict_argp},
    {"call", "METHOD [JSON]", "Make any request of the protocol", command_call, &call_argp},
    {"bench", NULL, "Time and check operations, with ranks of its own", command_bench, &bench_argp},
    {"run", "COMMAND", "Run an NCCL program through colld", command_run, &run_argp, true},
};

struct command_line {
    const struct command *command;
    struct invocation invocation;
};

const char *argp_program_version = "collctl " COLLD_VERSION;

enum {
    OPTION_SOCKET = 0x100,
    OPTION_JSON,
};

static const struct argp_option common_options[] = {
    {"socket", OPTION_SOCKET, "PATH", 0, "colld's socket, if not $COLLD_SOCKET or the default", -1},
    {"json", OPTION_JSON, NULL, 0, "Print JSON instead of tables", -1},
    {0},
};

static error_t parse_common_option(int key, char *argument, struct invocation *invocation) {
    if (key == OPTION_SOCKET && !*argument)
        errx(EXIT_USAGE, "--socket is empty");
    if (key == OPTION_SOCKET)
        invocation->socket = argument;
    else if (key == OPTION_JSON)
        invocation->json = true;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

/* The words of the command's operands that are still to come, or NULL. */
static const char *next_operand(const struct command_line *line) {
    if (!line->invocation.operand)
        return line->command->operand;
    const char *space = strchr(line->command->operand, ' ');
    return space && !line->invocation.second_operand ? space + 1 : NULL;
}

static error_t parse_after_command(int key, char *argument, struct argp_state *state) {
    struct command_line *line = state->input;
    const char *wanted = next_operand(line);

    if (key == ARGP_KEY_ARG && line->command->takes_rest) {
        line->invocation.rest = &state->argv[state->next - 1];
        state->next = state->argc;
    }
    if (key == ARGP_KEY_ARG && wanted && !line->invocation.operand)
        line->invocation.operand = argument;
    else if (key == ARGP_KEY_ARG && wanted)
        line->invocation.second_operand = argument;
    else if (key == ARGP_KEY_ARG)
        argp_error(state, "unexpected argument '%s'", argument);
    else if (key == ARGP_KEY_END && wanted && *wanted != '[')
        argp_error(state, "%.*s is missing", (int)strcspn(wanted, " "), wanted);
    else
        return parse_common_option(key, argument, &line->invocation);
    return 0;
}

static const struct command *find_command(const char *name) {
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    return NULL;
}

/* Hands the rest of the line to a parser of the command's own. */
static error_t parse_command(const struct command *command, struct argp_state *state) {
    struct command_line *line = state->input;
    const struct argp_child children[] = {{command->options}, {0}};
    const struct argp argp = {common_options, parse_after_command, command->operand,
                              command->summary, children};
    char **arguments = &state->argv[state->next - 1];
    int n_arguments = state->argc - state->next + 1;
    static char title[64];

    snprintf(title, sizeof(title), "%s %s", state->name, command->name);
    arguments[0] = title;
    line->command = command;
    state->next = state->argc;
    return argp_parse(&argp, n_arguments, arguments, command->takes_rest ? ARGP_IN_ORDER : 0, NULL,
                      line);
}

static error_t parse_before_command(int key, char *argument, struct argp_state *state) {
    struct command_line *line = state->input;

    if (key == ARGP_KEY_ARG) {
        const struct command *command = find_command(argument);
        if (command)
            return parse_command(command, state);
        argp_error(state, "unknown command '%s'", argument);
    }
    if (key == ARGP_KEY_NO_ARGS)
        argp_state_help(state, stderr, ARGP_HELP_STD_HELP & ~ARGP_HELP_EXIT_OK);
    return parse_common_option(key, argument, &line->invocation);
}

static char *list_commands_in_help(int key, const char *text, void *input) {
    char *help = NULL;
    size_t length;
    FILE *out = key == ARGP_KEY_HELP_PRE_DOC ? open_memstream(&help, &length) : NULL;

    if (!out)
        return (char *)text;
    fprintf(out, "%s\n\nCommands:", text);
    for (const struct command *c = commands; c < commands + ARRAY_LENGTH(commands); c++)
        fprintf(out, "\n  %s %-*s%s", c->name, 20 - (int)strlen(c->name),
                c->operand ? c->operand : "", c->summary);
    fclose(out);
    return help;
}

/* Names are UTF-8, and in an ASCII locale a table would show them as escapes. */
static void choose_character_set(void) {
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "ANSI_X3.4-1968") == 0)
        setlocale(LC_CTYPE, "C.UTF-8");
}

int main(int argc, char **argv) {
    static const struct argp argp = {
        common_options,
        parse_before_command,
        "COMMAND [ARGUMENT...]",
        "Inspect and measure colld, the node's service for GPU collectives.\v"
        "`collctl COMMAND --help' lists a command's own options.\n\n"
        "Exit status: 0 done, 1 refused or a check failed, 2 usage, 3 no daemon.",
        .help_filter = list_commands_in_help,
    };
    struct command_line line = {0};

    choose_character_set();
    argp_err_exit_status = EXIT_USAGE;
    if (argp_parse(&argp, argc, argv, ARGP_IN_ORDER, NULL, &line) != 0 || !line.command)
        return EXIT_USAGE;

    int status = line.command->run(&line.invocation);
    if (fflush(stdout) != 0 || ferror(stdout))
        errx(EXIT_REFUSED, "cannot write the output");
    return status;
}
