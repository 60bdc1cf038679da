import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { until } from './kit.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const CLI = `${ROOT}dist/lib/cli.js`;
const CHILD = fileURLToPath(new URL('child.js', import.meta.url));

/** A command prefix that first changes the mounts, for that command alone. The script has `argument` as `$0`. */
export function withMounts(script, argument) {
  return ['unshare', '--mount', 'sh', '-c', `${script} && exec "$@"`, argument];
}

/** A command prefix that gives a process, and its children, a /dev/shm of their own. */
export function withShm(size) {
  return withMounts('mount -t tmpfs -o "size=$0" tmpfs /dev/shm', size);
}

/** A process whose output is collected, and which is killed when the test ends. */
export class Process {
  stdout = '';
  stderr = '';

  constructor(t, [command, ...args], { env, ipc = false, ...options } = {}) {
    this.process = spawn(command, args, {
      stdio: ['pipe', 'pipe', 'pipe', ...(ipc ? ['ipc'] : [])],
      serialization: 'advanced',
      env: { ...process.env, ...env },
      ...options,
    });
    this.pid = this.process.pid;
    for (const name of ['stdout', 'stderr'])
      this.process[name].setEncoding('utf8').on('data', (text) => (this[name] += text));
    /** Resolves to the exit code, or the name of the signal. */
    this.exited = once(this.process, 'close').then(([code, signal]) => signal ?? code);
    const gone = once(this.process, 'exit');
    t.cleanup(() => this.kill() && gone);
    t.onFailure(() => this.stderr && `process ${this.pid} said: ${this.stderr.slice(-3000)}`);
  }

  kill(signal = 'SIGKILL') {
    return this.process.kill(signal);
  }

  /** SIGSTOP reaches one thread first, and the others run on for a moment. */
  async stop() {
    this.kill('SIGSTOP');
    const tasks = `/proc/${this.pid}/task`;
    await until(() =>
      readdirSync(tasks).every((id) => /^State:\s+T/m.test(readFileSync(`${tasks}/${id}/status`, 'utf8'))),
    );
  }

  /** Resolves to its output, if it exits with 0. */
  async succeeded() {
    const code = await this.exited;
    if (code !== 0)
      throw new Error(
        `${this.process.spawnargs.join(' ').slice(0, 200)} ended with ${code}\n${this.stdout.slice(-3000)}`,
      );
    return this.stdout;
  }
}

/** Runs a function in another Node process. `prefix` is a command that starts it, such as `ip netns exec`, and `flags` are Node's. */
export class Child extends Process {
  #told = [];
  #wake;

  constructor(t, run, { arg, connect, prefix = [], flags = [], ...options } = {}) {
    const job = JSON.stringify({ source: String(run), arg, connect });
    super(t, [...prefix, process.env.TEST_NODE ?? process.execPath, ...flags, CHILD, job], { ...options, ipc: true });
    this.died = this.exited.then((code) => Promise.reject(new Error(`the child ended early, with ${code}`)));
    const returned = new Promise((resolve) => {
      this.process.on('message', (message) => {
        if ('result' in message) resolve(message.result);
        else this.#told.push(message.told);
        this.#wake?.();
      });
    });
    /** What the function returned. */
    this.result = Promise.race([returned, this.died]);
    let hasReturned = false;
    this.result.then(
      () => (hasReturned = true),
      () => {},
    );
    t.onFailure(
      () => hasReturned && this.process.exitCode === null && `process ${this.pid} had returned, and not ended`,
    );
  }

  tell(message = true) {
    this.process.send(message);
  }

  release() {
    this.process.stdin.write('.');
  }

  async heard() {
    while (this.#told.length === 0) await Promise.race([new Promise((resolve) => (this.#wake = resolve)), this.died]);
    return this.#told.shift();
  }
}
