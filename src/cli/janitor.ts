// Outlives a launcher, even one that gets SIGKILL, to end its ranks and remove its directory.
// Its input has a rank's process id when the rank starts, and the negative of that when it has gone.
import { rmSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { signalGroup } from './signal.js';

const running = new Set<number>();
for await (const line of createInterface({ input: process.stdin })) {
  const pid = Number(line);
  if (pid > 0) running.add(pid);
  else running.delete(-pid);
}
for (const pid of running) signalGroup(pid, 'SIGKILL');
rmSync(process.argv[2], { recursive: true, force: true });
