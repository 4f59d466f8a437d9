"""The kernel that runs a notebook headlessly."""

from typing import Any

import zmq
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager


class _Shell(AsyncZMQSocketChannel):
    """nbclient answers an Output widget on the socket where it awaits the cell's reply. That can
    swallow the reply's wake-up, and the finished cell then waits out its whole time limit.
    """

    def send(self, msg: dict[str, Any]) -> None:
        super().send(msg)
        self.socket.get(zmq.EVENTS)  # asking wakes whoever waits


class OwnInterpreter(AsyncKernelManager):
    """With no folders to search, `python3` is this interpreter, whatever else is installed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)

    def client(self, **options: Any) -> Any:
        return super().client(shell_channel_class=_Shell, **options)
