"""OpenSSL 3.0 has no such fault. `.ci/newest-python` runs this on one that has."""

import asyncio

import pytest
from distributed import Security
from distributed.comm import CommClosedError, connect, listen

from gnndask.cluster.launch import keys
from gnndask.cluster.openssl import isolate_errors


def test_a_broken_connection_leaves_the_others_of_its_thread_alone():
    security = Security(**keys.security_options(*keys.new_keys()))

    async def break_one_and_read_another():
        accepted = asyncio.Queue()
        arguments = security.get_listen_args("scheduler")
        async with listen("tls://127.0.0.1:0", accepted.put, **arguments) as listener:

            async def ends():
                arguments = security.get_connection_args("client")
                return await connect(listener.contact_address, **arguments), await accepted.get()

            (sender, receiver), (doomed, gone) = await ends(), await ends()
            gone.abort()
            with pytest.raises(CommClosedError):
                while True:  # the loop gets no turn, so a write is what finds the pipe broken
                    await doomed.write("anyone there?")
            reading = asyncio.create_task(receiver.read())
            await asyncio.sleep(0)  # it finds no data yet
            await sender.write("still here")
            try:
                return await reading
            finally:
                for comm in (sender, receiver, doomed):
                    comm.abort()

    isolate_errors()
    assert asyncio.run(break_one_and_read_another()) == "still here"
