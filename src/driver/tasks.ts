import { AsyncResource } from 'node:async_hooks';
import { List } from '../base/list.js';
import { defer, throwUncaught } from '../time/timers.js';
import { outOfBreath } from './pump.js';

/** Work that may run user code. It takes each item off its queue first, so that it can go on after a throw. */
export interface Task {
  run(): void;
}

/** While tasks are paused, the one that goes on first. */
let paused: Task | undefined;
const interrupted = new Set<Tasks>();

/** Holds back this thread's tasks until settled promises have had their reactions. `task` then runs before the rest. */
export function pauseTasks(task: Task): void {
  paused = task;
  defer(resume);
}

function resume(): void {
  const task = paused as Task;
  paused = undefined;
  task.run();
  if (paused || interrupted.size === 0) return;
  const due = [...interrupted];
  interrupted.clear();
  // Otherwise the pump's next turn runs them.
  if (!outOfBreath()) for (const tasks of due) tasks.run();
}

/**
 * User code never runs while the rings are being read, where it could re-enter them or run inside a blocking
 * call. It waits here, and runs in the async context in which the runtime was made.
 */
export class Tasks {
  private readonly queue = new List<Task>();
  private readonly scope = new AsyncResource('ringlane');

  get pending(): boolean {
    return this.queue.size > 0;
  }

  push(task: Task): void {
    this.queue.push(task);
  }

  /** Runs those that are queued now. Returns whether there were any. */
  run(): boolean {
    if (!this.pending) return false;
    this.scope.runInAsyncScope(this.runQueued, this);
    return true;
  }

  private runQueued(): void {
    for (let left = this.queue.size; left > 0 && !paused; left--) {
      const task = this.queue.shift() as Task;
      try {
        task.run();
      } catch (error) {
        this.queue.push(task);
        throwUncaught(error);
        return;
      }
    }
    if (paused) interrupted.add(this);
  }
}
