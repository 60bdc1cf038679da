import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { OPTION_KINDS } from '../../dist/src/base/options.js';
import { PAGES, readPage, samplesOf } from '../support/docs.js';
import { assert, collect, defineService, echo, until } from '../support/kit.js';
import { CLI, ROOT } from '../support/processes.js';
import { python, pythonWorkers } from '../support/python.js';
import { run, test } from '../support/suite.js';
import { project } from '../support/workers.js';

/** What a sample may use without making it. */
const GIVEN = `
  declare const runtime: import('ringlane').Runtime;
  declare const peer: import('ringlane').Peer;
  declare const group: import('ringlane').Group;`;

test('every code sample passes the type checker', async (t) => {
  // Inside the package, so that its own name resolves.
  const folder = `${ROOT}.cache/samples-${process.pid}`;
  mkdirSync(folder, { recursive: true });
  t.cleanup(() => rmSync(folder, { recursive: true }));
  const samples = PAGES.flatMap((page) =>
    // In plain JavaScript, a worker's function has no types.
    samplesOf(page, '[jt]s').map((text, index) => [
      `${page.replace('/', '-')}.${index}.mts`,
      text.replace(
        'export default function (runtime)',
        "export default function (runtime: import('ringlane').Runtime)",
      ),
    ]),
  );
  assert.ok(samples.length >= 8);
  for (const [name, text] of [...samples, ['given.d.ts', GIVEN]]) writeFileSync(`${folder}/${name}`, text);
  const compilerOptions = { strict: true, noEmit: true, module: 'nodenext', target: 'es2022', types: ['node'] };
  writeFileSync(`${folder}/tsconfig.json`, JSON.stringify({ compilerOptions }));
  await t.run([`${ROOT}node_modules/.bin/tsc`, '-p', folder]);
});

for (const page of PAGES.filter((each) => each !== 'CHANGELOG.md')) {
  test(`${page} starts with a program that prints what it says, and a page of the manual ends with its reference`, async (t) => {
    const [program] = samplesOf(page, '\\w*');
    const [, ranks, file] = /^\/\/ (?:node|npx ringlane (run -n \d+)) (\S+)\n/.exec(program);
    const cwd = project(t, { [file]: program });
    const command = t.start([process.execPath, ...(ranks ? [CLI, ...ranks.split(' ')] : []), file], { cwd });
    const [output, printed] = [await command.succeeded(), program.match(/(?<=\/\/ prints: ).*/g)];
    assert.deepEqual([printed.filter((text) => !output.includes(text)), command.stderr], [[], '']);
    if (page !== 'README.md')
      assert.equal(
        readPage(page)
          .match(/^## .*/gm)
          .at(-1),
        '## Reference',
      );
  });
}

test("the manual's Python serves a sidecar's calls, and changes a loan in place", async (t) => {
  const [sidecar, worker] = samplesOf('docs/python.md', 'python');
  const folder = project(t, { 'sidecar.py': sidecar.replaceAll('/run/app/', './'), 'model.py': worker });
  const { runtime, workers } = await pythonWorkers(t, { module: `${folder}/model.py` });
  const frame = await runtime.loan(2);
  frame.data.set([0, 7]);
  assert.deepEqual([...(await workers.call('invert', frame))], [255, 248]);

  const server = python(t, ['sidecar.py'], { cwd: folder });
  runtime.serve(defineService('users', { codec: 'json' }), { get: (id) => ({ id }) });
  await runtime.listen(`${folder}/users.sock`);
  assert.deepEqual(await collect(runtime.client(`${folder}/model.sock`).callStream('words', 'a b')), ['a', 'b']);
  await until(() => server.stdout === "{'id': 7}\n");
});

function anchorsOf(page) {
  const headings = Array.from(readPage(page).matchAll(/^#+ (.*)/gm), ([, heading]) => heading.toLowerCase());
  return headings.map((heading) => heading.replace(/[^\w -]/g, '').replaceAll(' ', '-'));
}

test('every link leads to a file and a heading, and the README lists every page', () => {
  for (const page of PAGES) {
    for (const [, target, anchor] of readPage(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)) {
      const file = target ? join(dirname(page), target) : page;
      assert.ok(existsSync(ROOT + file), `${page} links to ${target}`);
      assert.ok(!anchor || anchorsOf(file).includes(anchor), `${page} links to ${target}#${anchor}`);
    }
    assert.ok(page === 'README.md' || readPage('README.md').includes(`(${page})`), page);
  }
});

test('every option, error code and counter is documented', async (t) => {
  const stats = (await t.pair(echo)).runtime.stats();
  for (const [page, names] of [
    ['docs/interface.md', Object.keys(OPTION_KINDS)],
    ['docs/guarantees.md', readPage('src/base/errors.ts').match(/(?<=\| ')ERR_\w+/g)],
    ['docs/observability.md', [stats, stats.threads[0], stats.peers[0]].flatMap(Object.keys)],
  ]) {
    assert.deepEqual(
      names.filter((name) => !readPage(page).includes(`\`${name}\``)),
      [],
    );
  }
});

run();
