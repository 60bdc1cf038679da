import { List } from '../base/list.js';
import { Scope } from '../base/scope.js';
import { throwUncaught } from './timers.js';
import { isHeld, type Task, whenFree } from './turnstile.js';

export type { Task };

function runTask(task: Task): void {
  task.run();
}

/**
 * User code never runs while the rings are being read, where it could re-enter them or run inside a blocking
 * call. It waits here, and starts in the async context in which the runtime was made.
 */
export class Tasks {
  private readonly queue = new List<Task>();
  private readonly scope = new Scope();
  private interrupted = false;

  get pending(): boolean {
    return this.queue.size > 0;
  }

  push(task: Task): void {
    this.queue.push(task);
  }

  /** Runs those that are queued now. Returns whether there were any. */
  run(): boolean {
    if (!this.pending) return false;
    if (!this.interrupted) this.runQueued();
    return true;
  }

  private readonly resumption: Task = {
    run: (): void => {
      this.interrupted = false;
      this.runQueued();
    },
  };

  private runQueued(): void {
    for (let left = this.queue.size; left > 0; left--) {
      if (isHeld()) {
        this.interrupted = true;
        whenFree(this.resumption);
        return;
      }
      const task = this.queue.shift() as Task;
      try {
        this.scope.run(runTask, task, undefined);
      } catch (error) {
        this.queue.push(task);
        throwUncaught(error);
        return;
      }
    }
  }
}
