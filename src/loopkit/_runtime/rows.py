"""The reader's end of a `map`."""

from collections.abc import AsyncIterator

from loopkit._concurrency.channel import Channel, Row
from loopkit._language.errors import RunFailed
from loopkit._runtime.live_run import LiveRun


class Rows(AsyncIterator[Row]):
    """The result rows of a run, as they finish."""

    def __init__(self, channel: Channel, run: LiveRun) -> None:
        self._channel, self._run = channel, run
        run.task.add_done_callback(lambda _: channel.end())

    async def __anext__(self) -> Row:
        channel, task = self._channel, self._run.task
        while not channel.rows:
            if task.done():
                channel.end()
                if channel.rows:
                    break
                if (result := task.result()).status == "success":
                    raise StopAsyncIteration
                failure = RunFailed(result.error or "the run was cancelled.", result.id)
                raise failure from self._run.exception
            channel.has_news.clear()
            await channel.has_news.wait()
        return channel.take()
