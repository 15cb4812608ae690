collclient(3)

# NAME

collclient - the C library for collectives through colld

# SYNOPSIS

```
#include <collclient.h>

coll_connect(NULL, &client);
coll_group_join(client, "train", rank, size, NULL, &group);
coll_all_reduce(group, in, out, count, COLL_FLOAT32, COLL_SUM, stream, NULL);
if (coll_group_wait(group) == COLL_PEER_LOST)
    coll_group_recover(group);
coll_disconnect(client);
```

Build with *pkg-config --cflags --libs collclient*, or in CMake with
*find_package(colld)* and the target *colld::collclient*.

# DESCRIPTION

Operations take pointers to GPU or host memory. A call that can fail returns a
*coll_status*, and *coll_last_error*() then says who and why. The library never
prints and never exits. The header, which C++ can include too, documents every
call.

# ENVIRONMENT

COLLD_SOCKET
	The daemon, for a client that names none.

COLLD_TRUST_UID
	A user whose daemon is accepted, besides root's, the caller's own and the
	one on _/run/colld/colld.sock_.

# SEE ALSO

*colld*(1), _share/doc/colld/docs/c-interface.md_
