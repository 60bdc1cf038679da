import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { assert } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

/** Each folder imports only from itself and from those before it. docs/architecture.md says what they hold. */
const LAYERS = {
  src: `base protocol addon loop memory engine link channel counters net/tls net/ucx net/unix net messages calls services streams topics
    regions client workers group/collective group/router group/bootstrap group/job group/communicator group . cli`,
  native: 'base protocol memory ring tls transport ucx link collective engine binding unity',
};

const filesIn = (top) =>
  readdirSync(join(ROOT, top), { recursive: true }).flatMap((file) =>
    /\.(ts|h|cc)$/.test(file) ? join(top, file) : [],
  );

function importsOf(file) {
  const text = readFileSync(join(ROOT, file), 'utf8');
  return [
    ...Array.from(text.matchAll(/from '(\.[^']+)'/g), ([, path]) => join(dirname(file), path)),
    ...Array.from(text.matchAll(/^#include "(.+)"/gm), ([, path]) => join('native', path)),
  ];
}

for (const [top, folders] of Object.entries(LAYERS)) {
  test(`imports point one way in ${top}`, () => {
    const order = folders.split(/\s+/).map((folder) => join(top, folder));
    const imports = filesIn(top).flatMap((file) => importsOf(file).map((path) => [file, path]));
    const layerOf = (path) => order.indexOf(dirname(path));
    // Of a thread's entry, only the type of its data is imported.
    const strays = imports.filter(
      ([from, to]) => !to.startsWith('workers/') && !(0 <= layerOf(to) && layerOf(to) <= layerOf(from)),
    );
    assert.ok(imports.length > 100);
    assert.deepEqual(strays, []);
  });
}

test('a type that is exported has a name of its own', () => {
  const declared = filesIn('src').flatMap((file) =>
    Array.from(
      readFileSync(join(ROOT, file), 'utf8').matchAll(
        /^export (?:abstract |const )?(?:class|interface|type|enum) (\w+)/gm,
      ),
      ([, name]) => name,
    ),
  );
  assert.ok(declared.length > 200);
  assert.deepEqual(
    declared.filter((name, index) => declared.indexOf(name) < index),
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
