import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { OPTION_KINDS } from '../../dist/src/base/options.js';
import { PAGES, readPage, samplesOf } from '../support/docs.js';
import { assert, echo } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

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
