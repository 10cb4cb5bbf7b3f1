"""What several test modules of the loss share."""

import torch


def run_descent(match, points, steps=600, learning_rate=0.1, condition=None):
    points = points.clone().requires_grad_()
    optimizer = torch.optim.Adam([points], learning_rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        match(points, condition).backward()
        optimizer.step()
        schedule.step()
    return points.detach()


def compute_loss_and_gradient(match, batch, *arguments):
    batch = batch.clone().requires_grad_()
    loss = match(batch, *arguments)
    return loss.detach(), torch.autograd.grad(loss, batch)[0]
