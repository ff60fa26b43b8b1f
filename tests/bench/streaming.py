"""The addon that makes mitmproxy "bare, streaming": without it, replies are buffered."""


def responseheaders(flow):
    flow.response.stream = True
