import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { assert } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const LINK = ['base', 'ring', 'engine', 'link'];

/** What each folder may import, beside itself. docs/architecture.md says what they hold. */
const MAY_USE = {
  base: [],
  ring: ['base'],
  workers: ['base', 'ring'],
  engine: ['base', 'ring', 'workers'],
  link: LINK,
  connect: LINK,
  match: LINK,
  call: [...LINK, 'workers'],
  stream: LINK,
  peer: [...LINK, 'connect', 'match', 'call', 'stream'],
  collective: ['base', 'ring'],
  group: [...LINK, 'connect', 'match', 'collective'],
  src: [...LINK, 'connect', 'call', 'peer', 'collective', 'group'],
  // Beyond the public interface: the parsing of options, and the facts that `doctor` reports.
  cli: ['src', 'base', 'ring', 'connect', 'group'],
};

const folderOf = (path) => dirname(path).split('/').at(-1);
const files = ['src', 'workers'].flatMap((top) =>
  readdirSync(join(ROOT, top), { recursive: true }).flatMap((file) => (file.endsWith('.ts') ? join(top, file) : [])),
);

test('imports point one way', () => {
  const imports = files.flatMap((file) =>
    Array.from(readFileSync(join(ROOT, file), 'utf8').matchAll(/from '(\.[^']+)'/g), ([, path]) => [
      file,
      join(dirname(file), path),
    ]),
  );
  assert.ok(imports.length > 200);
  const allowed = ([from, to]) => [folderOf(from), ...MAY_USE[folderOf(from)]].includes(folderOf(to));
  assert.deepEqual(
    imports.filter((each) => !allowed(each)),
    [],
  );
});

test('every export of the package has a doc comment', () => {
  const index = readFileSync(join(ROOT, 'src/index.ts'), 'utf8');
  const exported = Array.from(index.matchAll(/\{([^}]+)\} from '(.+)\.js'/g)).flatMap(([, names, path]) =>
    names
      .split(',')
      .map((name) => [name.replace('type ', '').trim(), readFileSync(join(ROOT, 'src', `${path}.ts`), 'utf8')]),
  );
  assert.ok(exported.length > 20);
  const documented = ([name, source]) => new RegExp(`\\*/\n(//.*\n)?export \\w+ ${name}\\b`).test(source);
  assert.deepEqual(
    exported.filter((each) => !documented(each)).map(([name]) => name),
    [],
  );
});

run();
