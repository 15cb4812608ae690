colld-cluster(1)

# NAME

colld-cluster - keep a cluster's links running

# SYNOPSIS

*colld-cluster* [*--links* _N_] _MPIRUN_ARGUMENT_...

# DESCRIPTION

Run this on one node of the cluster. It runs *mpirun*(1) with the arguments, and
asks the node's daemon every second whether it is still joined. If not, it ends
*mpirun*, which does not exit by itself while a host is cut off, and runs it
again. Failed attempts are repeated after 2 to 30 seconds.

*colld-cluster.service* runs it as the user *colld* for the hosts in
_/etc/colld/hosts_. That user must reach the other nodes by SSH.

# OPTIONS

*--links* _N_
	The links to start on each host, whatever its slots. It must come first, and
	has no effect if the other arguments place the processes, as *-n* and
	*--map-by* do.

# ENVIRONMENT

COLLD_LINKS
	The default of *--links*, which is otherwise 4. The service reads it from
	_/etc/default/colld_.

COLLD_SOCKET
	The daemon to ask.

COLLD_FORM_SECONDS
	How long an attempt may take. The default is 60.

# EXAMPLE

colld-cluster -H a,b,c --bind-to none colld-link

# SEE ALSO

*colld-link*(1), _share/doc/colld/docs/install.md_
