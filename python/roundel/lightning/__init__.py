"""Strategies for Lightning 2. Importing this package makes `Trainer(strategy="horovod")` work."""

from typing import TYPE_CHECKING

from roundel.lightning import registration

__all__ = ["ElasticStrategy", "HorovodStrategy"]

if TYPE_CHECKING:
    from roundel.lightning.elastic_strategy import ElasticStrategy
    from roundel.lightning.strategy import Strategy as HorovodStrategy
else:

    def __getattr__(name: str) -> type:
        """Only this imports Lightning, since roundel.torch imports this package."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from roundel.lightning.strategy import Strategy, strategy_class

        if name == "ElasticStrategy":
            from roundel.lightning.elastic_strategy import ElasticStrategy as Strategy

        return strategy_class(registration.choose_package(), Strategy)


registration.register()
