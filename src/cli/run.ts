import { parseArgs } from 'node:util';
import { integer, readText } from '../base/values.js';
import { parseFlags, type Subcommand, UsageError } from './command.js';
import { launch } from './launch.js';

const OPTIONS = { ranks: { type: 'string', short: 'n' }, 'keep-going': { type: 'boolean' } } as const;

export const run: Subcommand = {
  help: `Usage: ringlane run -n N [--keep-going] script.js [arguments]

Starts N ranks of a script on this host. For many hosts, use srun or mpirun.

  -n, --ranks N   How many ranks
  --keep-going    Let the others go on when a rank fails, so that they can shrink their group

Each line of output starts with its rank, and rank 0 gets the standard input. Signals go to every rank.
The first rank to fail sets the exit code, and by default stops the rest. Node's own flags go after '--'.`,

  async main(args: string[]): Promise<number> {
    // What follows the script's name is the script's.
    const { tokens } = parseArgs({ args, options: OPTIONS, strict: false, tokens: true });
    const split = tokens.find((token) => token.kind === 'positional')?.index ?? args.length;
    const { ranks, 'keep-going': keepGoing } = parseFlags(args.slice(0, split), OPTIONS);
    if (typeof ranks !== 'string') throw new UsageError('-n is needed, to say how many ranks to start');
    const size = readText('-n', integer(1, 4096), ranks);
    if (split === args.length) throw new UsageError('a script is needed');
    return launch(size, args.slice(split), { keepGoing: keepGoing === true });
  },
};
