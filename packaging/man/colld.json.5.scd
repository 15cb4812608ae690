colld.json(5)

# NAME

colld.json - the configuration of colld

# DESCRIPTION

One JSON object, read at start from _/etc/colld/colld.json_ or the file that
*--config* names. Every key is optional, an unknown key is an error, and options
override the file. *colld --check* validates it.

*socket*, *socket_group*
	Where to listen, and the Unix group that may connect. Under socket
	activation, *colld.socket* decides both.

*node*
	The node's name. By default the host name.

*host_threads*
	Threads that combine host memory. By default three quarters of the cores,
	and at most 16.

*timeout_ms*
	The deadline of operations that set none. By default 600000.

*storage_bytes*
	The most that colld stores. By default half of the host's memory.

*limits*
	What each user may hold: an object with any of *connections*, *buffers*,
	*buffer_bytes*, *groups*, *seats*, *operations* and *stored_bytes*.

*gpus*
	A list of workers, each with an optional *name*, *device* (a card's number
	or UUID) and *environment*. By default one for each card; an empty list
	serves host memory only.

*groups*
	A list of groups that exist from the start, each with *group* and *size*,
	and optionally *gpus*, *owner* (a uid) and *share* (a gid).

# EXAMPLE

```
{"timeout_ms": 60000, "groups": [{"group": "train", "size": 2, "owner": 1000}]}
```

# SEE ALSO

*colld*(1), _share/doc/colld/docs/operating.md_
