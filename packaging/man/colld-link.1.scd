colld-link(1)

# NAME

colld-link - join the daemons of several nodes into a cluster

# SYNOPSIS

*mpirun -H* _HOST_[:_LINKS_],... *--bind-to none colld-link* [*--socket* _PATH_]

# DESCRIPTION

Run one or more links for each *colld*(1), as the daemon's user or as root. The
job lasts until a daemon or a link is lost. The daemons outlive it, and running
it again joins them again. Traffic between nodes is neither authenticated nor
encrypted.

The links of one daemon move large host operations in parallel. They must run as
one user and in one network namespace. Every node uses as many as the node with
the fewest has, and at most 16; the rest sleep.

# OPTIONS

*-s*, *--socket* _PATH_
	The daemon's socket, if not $COLLD_SOCKET or the default.

# SEE ALSO

*colld-cluster*(1), *mpirun*(1), _share/doc/colld/docs/cluster.md_
