import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { assert } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const TRANSPORT = ['base', 'ring', 'time', 'memory', 'driver', 'transport'];
const CONNECTION = [...TRANSPORT, 'connection'];

/** What each folder may import, beside itself. docs/architecture.md says what they hold. */
const MAY_USE = {
  base: [],
  ring: ['base'],
  workers: ['base', 'ring'],
  time: ['base', 'ring'],
  memory: ['base', 'ring', 'time'],
  driver: ['base', 'ring', 'time', 'workers'],
  transport: TRANSPORT,
  connection: CONNECTION,
  messaging: CONNECTION,
  rpc: [...CONNECTION, 'workers'],
  service: [...CONNECTION, 'rpc'],
  topic: CONNECTION,
  client: [...CONNECTION, 'rpc', 'topic'],
  stream: CONNECTION,
  remote: CONNECTION,
  'group/collective': ['base', 'ring', 'memory'],
  'group/router': CONNECTION,
  'group/bootstrap': [...CONNECTION, 'group/collective', 'group/router'],
  'group/job': [...CONNECTION, 'group/router', 'group/bootstrap'],
  'group/communicator': [
    ...CONNECTION,
    'messaging',
    'group/collective',
    'group/router',
    'group/bootstrap',
    'group/job',
  ],
  group: [...CONNECTION, 'messaging', 'group/collective', 'group/bootstrap', 'group/job', 'group/communicator'],
  src: [
    ...CONNECTION,
    'messaging',
    'rpc',
    'service',
    'topic',
    'client',
    'stream',
    'remote',
    'group',
    'group/collective',
    'group/bootstrap',
    'group/communicator',
  ],
  // Beyond the public interface: the parsing of options, and the facts that `doctor` reports.
  cli: ['src', 'base', 'ring', 'transport', 'group/bootstrap'],
};

const folderOf = (path) => dirname(path).replace(/^src\/|\/(setup|shm|loans)$/g, '');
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
      .map((name) => [name.replace(/type | as .*/g, '').trim(), readFileSync(join(ROOT, 'src', `${path}.ts`), 'utf8')]),
  );
  assert.ok(exported.length > 20);
  const documented = ([name, source]) => new RegExp(`\\*/\n(//.*\n)?export \\w+ ${name}\\b`).test(source);
  assert.deepEqual(
    exported.filter((each) => !documented(each)).map(([name]) => name),
    [],
  );
});

run();
