"""The exceptions that jaxmagic raises on purpose."""


class Error(Exception):
    """The root of jaxmagic's exceptions. The message is one line that names the cause.

    Example:
        try:
            jaxmagic.load("notes.txt")
        except jaxmagic.Error as error:
            print(error)
    """

    __module__ = "jaxmagic"
