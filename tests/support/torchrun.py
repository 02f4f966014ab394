"""torchrun itself, with its rendezvous store on loopback: left alone, it listens on every interface."""

import functools
import socket
import sys

from torch.distributed import TCPStore, run
from torch.distributed.elastic.rendezvous import static_tcp_rendezvous

if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    static_tcp_rendezvous.TCPStore = functools.partial(TCPStore, master_listen_fd=listener.detach())
    run.main(["--master-addr", "127.0.0.1", "--master-port", str(port), *sys.argv[1:]])
