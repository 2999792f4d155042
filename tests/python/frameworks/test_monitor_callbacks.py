"""The monitor inside Lightning and the Hugging Face Trainer, and in the logs of TensorBoard."""

import lightning
import lossland
import numpy as np
import pytest
import torch
import torchmetrics
import transformers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_monitor import adam_divisor, dense_hessian, problem, top, train
from torch import nn, optim
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter


def logged(folder, tag):
    events = EventAccumulator(str(folder)).Reload().Scalars(tag)
    return [event.step for event in events], [event.value for event in events]


def test_tensorboard_reads_the_log(tmp_path):
    model, x, y = problem()
    optimizer = optim.Adam(model.parameters())
    with SummaryWriter(tmp_path) as writer:
        monitor = lossland.Monitor(model, (x, y), optimizer, every=2, log=writer, engine="torch")
        train(model, optimizer, x, y, 5, monitor)
    for key in ("loss", "top", "preconditioned_top", "stability_limit"):
        assert logged(tmp_path, f"lossland/{key}") == ([2, 4], pytest.approx(monitor.result()[key].tolist()))


def test_a_weights_and_biases_run_gets_the_values(tmp_path, monkeypatch):
    # A disabled run starts no service and opens no connection, but keeps a summary.
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    import wandb

    model, x, y = problem()
    run = wandb.init(dir=tmp_path)
    row = lossland.Monitor(model, (x, y), every=1, log=run, engine="torch").step()
    assert run.summary["lossland/top"] == row["top"]


class Classifier(lightning.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network, self.losses, self.seen = network, [], torchmetrics.SumMetric()

    def forward(self, x):
        return self.network(x)

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = 2 * functional.cross_entropy(self(x), y)
        self.losses.append(loss.item())
        self.seen.update(len(y))
        self.log("loss", loss)
        return {"loss": loss}

    def configure_optimizers(self):
        return optim.Adam(self.parameters(), lr=0.01)


def fitted_in_lightning(folder, *callbacks):
    network, x, y = problem(nn.Dropout(0.2))
    module = Classifier(network)
    trainer = lightning.Trainer(
        accelerator="cpu",
        precision="64-true",
        max_epochs=2,
        accumulate_grad_batches=2,
        callbacks=list(callbacks),
        logger=lightning.pytorch.loggers.TensorBoardLogger(folder),
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, DataLoader(TensorDataset(x, y), 6, shuffle=True))
    return module, trainer, (x, y)


@pytest.mark.filterwarnings("error::lossland.MonitorWarning")
def test_lightning_measures_the_training_step_and_changes_nothing(tmp_path):
    own = lossland.LightningMonitor(every=2, tolerance=1e-6)
    named = lossland.LightningMonitor(every=2, tolerance=1e-6, loss="cross-entropy", log=None, engine="torch")
    module, trainer, data = fitted_in_lightning(tmp_path, own, named)
    result, hessian = own.result(), dense_hessian(module.network.eval(), data)
    assert result.step.tolist() == [2, 4]
    assert result.top[-1] == pytest.approx(2 * top(hessian), rel=1e-6)
    assert named.result().top[-1] == pytest.approx(top(hessian), rel=1e-6)
    expected = top(2 * hessian, adam_divisor(trainer.optimizers[0], 4))
    assert result.preconditioned_top[-1] == pytest.approx(expected, rel=1e-6)
    assert logged(trainer.logger.log_dir, "lossland/top") == ([2, 4], pytest.approx(result.top.tolist()))

    alone = fitted_in_lightning(tmp_path)[0]
    assert module.losses == alone.losses and module.seen.compute() == 48
    assert all(map(torch.equal, module.parameters(), alone.parameters()))


def fitted_in_trainer(folder, *callbacks):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=5, n_positions=4, n_embd=4, n_layer=1, n_head=1, n_inner=2)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.randint(5, (8, 4))
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        max_steps=4,
        learning_rate=0.01,
        lr_scheduler_type="constant",
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    samples = [{"input_ids": row, "labels": row} for row in tokens]
    trainer = transformers.Trainer(model, arguments, train_dataset=samples, callbacks=list(callbacks))
    trainer.train()
    return trainer, tokens


@pytest.mark.filterwarnings("error::lossland.MonitorWarning")
def test_the_trainer_measures_the_models_loss_and_changes_nothing(tmp_path):
    callback = lossland.TrainerMonitor(every=2, tolerance=1e-4)
    trainer, tokens = fitted_in_trainer(tmp_path, callback)
    result, model = callback.result(), trainer.model
    assert all(map(torch.equal, model.parameters(), fitted_in_trainer(tmp_path)[0].model.parameters()))
    history = [
        (row["step"], row["lossland/top"]) for row in trainer.state.log_history if "lossland/top" in row
    ]
    assert history == [*zip([2, 4], result.top, strict=True)]

    class NextToken(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(x.long()).logits[:, :-1].mT

    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        hessian = dense_hessian(NextToken().eval(), (tokens, tokens[:, 1:]))
    second = torch.cat([trainer.optimizer.state[x]["exp_avg_sq"].flatten() for x in model.parameters()])
    divisor = (1 - 0.9**4) * ((second.double() / (1 - 0.999**4)).sqrt() + 1e-8)
    assert result.top[-1] == pytest.approx(top(hessian), rel=1e-3)
    assert result.preconditioned_top[-1] == pytest.approx(top(hessian, divisor), rel=1e-3)
    assert np.allclose(result.stability_limit, 3800)
