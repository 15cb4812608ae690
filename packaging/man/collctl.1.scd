collctl(1)

# NAME

collctl - inspect, manage and measure colld

# SYNOPSIS

*collctl* [*--socket* _PATH_] [*--json*] _COMMAND_ [_ARGUMENT_...]

# COMMANDS

*collctl* _COMMAND_ *--help* lists a command's arguments and options. Only root
and the daemon's own user see other users' groups, unless those are shared.

*status*, *nodes*, *gpus*
	Show the node, the cluster, or the GPU workers.

*groups*, *clients*, *buffers*, *values* [_GROUP_]
	List what the daemon holds.

*group* _NAME_
	Show a group's seats, and the ranks that they are waiting for.

*create* _GROUP_ _SIZE_, *abort* _GROUP_, *destroy* _GROUP_
	Make a group, fail its operations, or remove it.

*evict* _CLIENT_
	Disconnect a client.

*top*
	Show each group's rate, bandwidth, latency and slowest rank, live.

*events* [_GROUP_]
	Follow joins, losses and failures.

*trace* _GROUP_
	Show a group's recent operations, as a table or for Perfetto.

*metrics*
	Print the counters for Prometheus.

*doctor*
	Check the node, and say what to change.

*bench*
	Time and check operations, with ranks of its own.

*run* -- _COMMAND_
	Run an unmodified NCCL program through colld.

*call* _METHOD_ [_JSON_]
	Call any method of the protocol.

# OPTIONS

*--socket* _PATH_
	The daemon's socket. Without it, $COLLD_SOCKET, then the user's default
	socket, then _/run/colld/colld.sock_.

*--json*
	Print JSON instead of tables.

*--help*, *--version*
	Print the usage or the version.

# EXIT STATUS

0 done, 1 refused or a check failed, 2 a wrong command line, 3 no daemon.

# SEE ALSO

*colld*(1), _share/doc/colld/docs/collctl.md_
