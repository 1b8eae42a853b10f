"""Calls of every kind, in numbers that can be counted here."""

import asyncio
import os
import threading
import time


def leaf():
    return 1


def fails():
    leaf()
    raise ValueError


def numbers():
    yield leaf()
    yield leaf()


async def waits():
    await asyncio.sleep(0.001)


class Worker:
    def run(self):
        for _ in range(100):
            leaf()


def naps():
    time.sleep(0.05)


def main():
    for _ in range(7):
        try:
            fails()
        except ValueError:
            leaf()
    print(list(numbers()), flush=True)
    asyncio.run(waits())
    threads = [threading.Thread(target=Worker().run) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    naps()
    if (child := os.fork()) == 0:
        Worker().run()
        os._exit(0)
    os.waitpid(child, 0)


main()
