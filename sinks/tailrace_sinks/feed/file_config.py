"""The section of a file sink. It is apart from the sink so that loading a config does not import Arrow."""

from tailrace.config.values import LocalPath
from tailrace_sinks.feed.format_config import JsonSinkConfig
from tailrace_sinks.feed.sink import Sink, SinkContext, SinkRefused


class FileSinkConfig(JsonSinkConfig):
    path: LocalPath

    def open(self, context: SinkContext) -> Sink:
        from tailrace_sinks.feed.file import FileSink

        self.check(context)
        return FileSink(self.path, self.event_format(), context)

    def check(self, context: SinkContext) -> None:
        from tailrace.storage.local import why_not_writable

        if cause := why_not_writable(self.path):
            raise SinkRefused(cause, "Choose another path.")
