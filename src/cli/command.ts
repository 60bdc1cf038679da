import { type ParseArgsConfig, parseArgs } from 'node:util';

export interface Subcommand {
  readonly help: string;
  /** Resolves to the exit code. */
  main(args: string[]): Promise<number>;
}

export class UsageError extends Error {}

/** Its message is what was asked for: 'help' or 'version'. */
export class EarlyExit extends Error {}

export type Flags = Record<string, string | boolean | undefined>;

export function parseCommand(
  args: string[],
  options: ParseArgsConfig['options'],
  allowPositionals: boolean,
): { flags: Flags; operands: string[] } {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals,
    options: { ...options, help: { type: 'boolean', short: 'h' }, version: { type: 'boolean', short: 'v' } },
  });
  if (values.help || values.version) throw new EarlyExit(values.help ? 'help' : 'version');
  return { flags: values, operands: positionals };
}

export function parseFlags(args: string[], options: ParseArgsConfig['options']): Flags {
  return parseCommand(args, options, false).flags;
}
