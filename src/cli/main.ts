#!/usr/bin/env node
import { messageOf, show } from '../base/errors.js';
import { ownPackage } from '../base/package.js';
import { EarlyExit, type Subcommand, UsageError } from './command.js';
import { doctor } from './doctor.js';
import { perf } from './perf.js';
import { run } from './run.js';
import { top } from './top.js';

const COMMANDS = new Map<string, Subcommand>(Object.entries({ run, top, perf, doctor }));

const HELP = `Usage: ringlane <command> [options]

  run -n N script.js   Start N ranks of a script on this host
  top [PID]            Show this host's processes, their peers, and who waits for whom
  perf                 Measure latency, rate, bandwidth and collectives
  doctor               Report what is installed, and how to get a faster transport

Each command has --help and --version. Exit codes: 0 success, 1 failure, 2 wrong usage.`;

async function main([name = '', ...args]: string[]): Promise<number> {
  const command = COMMANDS.get(name);
  try {
    if (command) return await command.main(args);
    if (['--help', '-h', 'help'].includes(name)) throw new EarlyExit('help');
    if (['--version', '-v'].includes(name)) throw new EarlyExit('version');
    throw new UsageError(name ? `unknown command ${show(name)}` : `a command is needed\n\n${HELP}`);
  } catch (error) {
    if (error instanceof EarlyExit) {
      console.log(error.message === 'version' ? ownPackage().version : (command?.help ?? HELP));
      return 0;
    }
    const prefix = command ? `ringlane ${name}` : 'ringlane';
    const misused =
      error instanceof UsageError || /^ERR_(PARSE_ARGS|INVALID)/.test(String((error as { code?: string }).code));
    console.error(`${prefix}: ${messageOf(error)}${misused && name ? `\nSee '${prefix} --help'.` : ''}`);
    return misused ? 2 : 1;
  }
}

// As in `ringlane perf | head`. Whatever was started ends when this process does.
process.stdout.on('error', () => process.exit(141));
process.exitCode = await main(process.argv.slice(2));
