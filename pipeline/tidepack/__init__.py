"""tidepack's library. Nothing in it is a public interface; docs/compatibility.md lists what is."""

__version__ = "0.2.0"
