"""Records model calls as turns, by hooking the HTTP clients that providers' SDKs use."""

from dryrun.integrations.models._exchange import Interceptor, intercepted, patcher, settings

__all__ = ["Interceptor", "intercepted", "patcher", "settings"]
