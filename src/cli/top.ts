import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../base/errors.js';
import { integer, readText } from '../base/values.js';
import { CounterReader, descriptorsOf } from '../counters/reader.js';
import { type ProcessSurvey, survey } from '../counters/survey.js';
import { parseCommand, type Subcommand, UsageError } from './command.js';
import { screenOf } from './top-screen.js';

const HELP = `Usage: ringlane top [PID] [options]

Shows this host's ringlane processes, or one of them: how long each has been blocked, its peers, and who waits for whom.
In a terminal it redraws every second, until q is pressed. It shows only processes that you could signal.

  --once   Print it once, as it also does when the output is no terminal
  --json   The same, as JSON`;

const REFRESH_MS = 1000;
/** Rates need two readings. */
const FIRST_MS = 600;

/** Escape sequences. */
const OWN_SCREEN = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const USUAL_SCREEN = '\x1b[?7h\x1b[?25h\x1b[?1049l';
const CLEAR = '\x1b[H\x1b[J';

function whyNotShown(pid: number): string {
  try {
    descriptorsOf(pid);
    return `process ${pid} has no ringlane runtime`;
  } catch (error) {
    if (/ESRCH|ENOENT/.test(messageOf(error))) return `there is no process ${pid}`;
    return `this user may not inspect process ${pid}, which is another user's, or has changed its user`;
  }
}

async function* surveys(pid: number | undefined): AsyncGenerator<ProcessSurvey[], never> {
  const reader = new CounterReader();
  let earlier = reader.readAll();
  for (let pause = FIRST_MS; ; pause = REFRESH_MS) {
    await sleep(pause);
    const later = reader.readAll();
    const processes = survey(earlier, later).filter((each) => each.pid === (pid ?? each.pid));
    if (pid && processes.length === 0) throw new Error(whyNotShown(pid));
    yield processes;
    earlier = later;
  }
}

async function redraw(pid: number | undefined): Promise<number> {
  const { stdin, stdout } = process;
  stdout.write(OWN_SCREEN);
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(0));
  if (stdin.isTTY) stdin.setRawMode(true).on('data', (keys) => 'qQ\x03'.includes(String(keys)) && process.exit(0));
  const restore = (): unknown => stdout.write(USUAL_SCREEN);
  process.once('exit', restore);
  try {
    for await (const processes of surveys(pid))
      stdout.write(CLEAR + screenOf(processes, stdout.rows || Infinity, stdout.columns || Infinity).join('\n'));
    return 0;
  } finally {
    // An error must be printed where it stays.
    process.off('exit', restore);
    restore();
    stdin.destroy();
  }
}

export const top: Subcommand = {
  help: HELP,
  async main(args: string[]): Promise<number> {
    const { flags, operands } = parseCommand(args, { once: { type: 'boolean' }, json: { type: 'boolean' } }, true);
    if (operands.length > 1) throw new UsageError('it takes one PID at most');
    const [pid] = operands.map((text) => readText('PID', integer(1, 2 ** 22), text)) as [number?];
    if (!flags.once && !flags.json && process.stdout.isTTY) return redraw(pid);
    const { value: processes } = await surveys(pid).next();
    console.log(flags.json ? JSON.stringify({ processes }) : screenOf(processes).join('\n'));
    return 0;
  },
};
