"""Files behind URLs."""


class RemoteFiles:
    def __init__(self, *arguments): ...
    def serve(self, dataset): ...
    def find(self, urls, is_wanted):
        if urls:
            raise NotImplementedError("URLs")
        return []

    def stat_many(self, urls):
        return dict(self.find(urls, None))
