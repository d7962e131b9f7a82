"""What self.log() and TorchMetrics have accumulated in an epoch. Lightning's checkpoints leave it out."""

import dataclasses
import sys
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only
from torchmetrics import Metric

from roundel.trainers.patches import attributes, set_attributes

_OF_METRICS = ("_update_count", "_computed", "_forward_cache")
_OF_CONNECTOR = (
    "_progress_bar_metrics",
    "_logged_metrics",
    "_callback_metrics",
    "_current_fx",
    "_first_loop_iter",
)


def save(trainer: Any) -> dict[str, Any]:
    return {
        "connector": attributes(trainer._logger_connector, *_OF_CONNECTOR),
        "results": {key: _save_result(each) for key, each in trainer.fit_loop.epoch_loop._results.items()},
        "metrics": {name: _save_metric(each) for name, each in _metrics(trainer).items()},
    }


def clear(trainer: Any) -> None:
    """An interrupted worker may have been in the middle of a metric's synchronisation."""
    loop = trainer.fit_loop.epoch_loop
    loop._results.clear()
    loop.val_loop._results.clear()
    for metric in _metrics(trainer).values():
        metric.reset()
        metric._to_sync, metric._should_unsync, metric._enable_grad = metric.sync_on_compute, True, False


def load(trainer: Any, saved: dict[str, Any]) -> None:
    def placed(values: Any) -> Any:
        return tree_map_only(Tensor, lambda tensor: tensor.to(trainer.strategy.root_device), values)

    set_attributes(trainer._logger_connector, placed(saved["connector"]))
    for name, metric in _metrics(trainer).items():
        set_attributes(metric, placed(saved["metrics"].get(name, {})))
    results = trainer.fit_loop.epoch_loop._results
    classes = sys.modules[type(results).__module__]
    for key, (meta, sync, is_tensor, values) in saved["results"].items():
        meta = dataclasses.replace(meta, _sync=classes._Sync(trainer.strategy.reduce, **sync))
        results[key] = classes._ResultMetric(meta, is_tensor)
        set_attributes(results[key], placed(values))
        if not is_tensor:
            results[key].value = trainer.lightning_module.get_submodule(meta.metric_attribute)


def _metrics(trainer: Any) -> dict[str, Metric]:
    return {name: each for name, each in trainer.lightning_module.named_modules() if isinstance(each, Metric)}


def _save_metric(metric: Metric) -> dict[str, Any]:
    return attributes(metric, *metric._defaults, *_OF_METRICS)


def _save_result(result: Any) -> tuple[Any, ...]:
    if result.meta.sync.group is not None:
        raise ValueError(
            f"{result.meta.name!r} has a sync_dist_group, which a recovery would end; leave that out"
        )
    sync = attributes(result.meta.sync, "_should", "rank_zero_only", "_op")
    values = {**_save_metric(result), "has_reset": result.has_reset}
    return dataclasses.replace(result.meta, _sync=None), sync, result.is_tensor, values
