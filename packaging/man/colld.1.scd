colld(1)

# NAME

colld - run collectives on GPU and host memory for the programs of a node

# SYNOPSIS

*colld* [*--socket* _PATH_] [*--node* _NAME_] [*--config* _FILE_] [*--check*]

# DESCRIPTION

*colld* holds groups of ranks and runs their operations. It owns the NCCL
communicators, so a process can be replaced while its peers carry on. It runs
*colld-gpu*, from its own directory, once for each GPU; without a GPU or its
driver it serves host memory.

It needs neither root nor a configuration, stays in the foreground and logs to
standard error. On SIGTERM or SIGINT, running operations get 5 seconds to finish.
Nothing is saved.

# OPTIONS

*-s*, *--socket* _PATH_
	Listen here. The default is _/run/colld/colld.sock_ for root, and for other
	users _$XDG_RUNTIME_DIR/colld.sock_ or else _/tmp/colld-UID/colld.sock_. A
	socket that systemd passes in takes precedence.

*-n*, *--node* _NAME_
	The node's name, by default the host name.

*-c*, *--config* _FILE_
	Read this *colld.json*(5).

*--check*
	Only check the configuration, also against this node's GPUs.

*--help*, *--version*
	Print the usage or the version.

# UNITS

*colld.socket*, *colld.service*
	The system's daemon. Root and the group *colld* may connect.

*colld-cluster.service*
	See *colld-cluster*(1).

*colld-mps.service*
	Optional: NVIDIA's Multi-Process Service. Clients need
	CUDA_MPS_PIPE_DIRECTORY=/run/colld-mps. It gives up the isolation between
	users on the GPU.

# FILES

_/etc/colld/colld.json_
	The default configuration of *--check*, and of the daemon that is on
	_/run/colld/colld.sock_ without *--socket*.

_/etc/default/colld_
	Environment variables for the units, such as NCCL's.

# EXIT STATUS

0 after a shutdown or for a valid configuration, 1 if *colld* could not start or
the configuration is wrong, and 2 for a wrong command line.

# SEE ALSO

*collctl*(1), *colld-link*(1), *collclient*(3), *colld.json*(5), and the pages
under _share/doc/colld_.
