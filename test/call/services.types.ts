// Only compiled, by services.test.js. Each line below a @ts-expect-error must be refused, and every other accepted.
import { type Client, defineService, type Items, type Peer, type Runtime } from 'ringlane';
import * as v from 'valibot';
import { z } from 'zod';

declare const runtime: Runtime;
declare const peer: Peer;
declare const client: Client;
declare function numbers(): AsyncGenerator<number>;
declare function strings(): AsyncGenerator<string>;

interface User {
  id: number;
  name: string;
}

interface Api {
  get(id: number): User;
  find(name?: string): Promise<User | undefined>;
  ping(): void;
  list(query: { from: number }): AsyncIterable<User>;
  sum(numbers: AsyncIterable<number>): number;
}

const Users = defineService<Api>('users');
const user: User = { id: 7, name: 'ann' };
const users = client.use(Users);

const got: Promise<User> = users.get(7, { timeout: 50, idempotent: true });
const found: User | undefined = await users.find();
const listed: Items<User> = users.list({ from: 0 });
const sum: number = await users.sum(numbers());
await users.ping(undefined, { timeout: 50 });
console.log(got, found, listed, sum);

// @ts-expect-error no such method
users.remove(7);
// @ts-expect-error the wrong argument
users.get('7');
// @ts-expect-error no argument
users.get();
// @ts-expect-error options in place of an argument
users.ping({ timeout: 50 });
// @ts-expect-error the wrong result
console.log((await users.get(7)).age);
// @ts-expect-error the wrong item
for await (const each of users.list({ from: 0 })) console.log(each.age);
// @ts-expect-error no stream
for await (const each of users.get(7)) console.log(each);
// @ts-expect-error the wrong items
users.sum(strings());
// @ts-expect-error only a client repeats calls
peer.use(Users).get(7, { idempotent: true });
// @ts-expect-error two arguments
defineService<{ add(a: number, b: number): number }>('two');
// @ts-expect-error no method
defineService<{ name: string }>('field');
// @ts-expect-error `await` would call it
peer.use(defineService<{ then(): void }>('then')).then();

const Listed = defineService<Api>('listed', { methods: { get: true, find: true, ping: true, list: true, sum: true } });
const listedUser: User = await peer.use(Listed).get(7);
console.log(listedUser);
// @ts-expect-error a method is not listed
defineService<Api>('listed', { methods: { get: true } });
// @ts-expect-error no such method
defineService<{ get(): void }>('listed', { methods: { get: true, wipe: true } });
// @ts-expect-error only true
defineService<{ get(): void }>('listed', { methods: { get: false } });

const right = {
  get: (id: number): User => ({ ...user, id }),
  find: async (): Promise<undefined> => undefined,
  ping(): void {},
  async *list(): AsyncGenerator<User> {
    yield user;
  },
  sum: (): number => 0,
};

runtime.serve(Users, right);
runtime.serve(defineService('untyped', { methods: { get: true } }), right);
runtime.serve(Users, {
  ...right,
  get: async (id, { meta, peer }) => ({ id: id + 1, name: meta.name + peer.transport }),
  *list({ from }) {
    yield { ...user, id: from };
  },
  async sum(items) {
    for await (const item of items) return item;
    return 0;
  },
});
// @ts-expect-error a method is missing
runtime.serve(Users, { get: right.get });
// @ts-expect-error no such method
runtime.serve(Users, { ...right, remove: () => {} });
// @ts-expect-error the wrong argument
runtime.serve(Users, { ...right, get: (name: string) => ({ id: 7, name }) });
// @ts-expect-error the wrong result
runtime.serve(Users, { ...right, get: () => 'ann' });
// @ts-expect-error the wrong items
runtime.serve(Users, { ...right, list: strings });
// @ts-expect-error no stream
runtime.serve(Users, { ...right, list: () => user });

const schemas = {
  get: z.number().int(),
  find: v.optional(v.string()),
  ping: true,
  list: true,
  sum: z.number(),
} as const;
const Checked = defineService<Api>('checked', { methods: schemas });
runtime.serve(Checked, right);
defineService<Api>('checked', { methods: { ...schemas, get: { argument: v.number() }, sum: { items: v.number() } } });
// @ts-expect-error the schema gives the wrong argument
defineService<Api>('checked', { methods: { ...schemas, get: z.string() } });
// @ts-expect-error the wrong items
defineService<Api>('checked', { methods: { ...schemas, sum: v.string() } });
// @ts-expect-error it takes no items
defineService<Api>('checked', { methods: { ...schemas, get: { items: z.number() } } });

const digits = z.string().transform(Number);
const converting = { ...schemas, get: digits, sum: digits };
const Converted = defineService<Api, typeof converting>('converted', { methods: converting });
runtime.serve(Converted, right);
const converted: [User, number] = [await peer.use(Converted).get('7'), await peer.use(Converted).sum(strings())];
console.log(converted, await peer.use(Converted).find(), peer.use(Converted).list({ from: 1 }).next());
// @ts-expect-error callers send what the schema takes
peer.use(Converted).get(7);

const Inferred = defineService('inferred', {
  methods: { get: digits, find: v.optional(v.string(), 'ann'), sum: { items: digits } },
});
const inferred = runtime.serve(Inferred, {
  get: (id) => id.toFixed(),
  find: (name) => name.length,
  async sum(items) {
    for await (const item of items) item.toFixed();
  },
});
console.log(inferred, peer.use(Inferred).get('7'), peer.use(Inferred).find(), peer.use(Inferred).sum(strings()));
// @ts-expect-error the wrong argument
peer.use(Inferred).get(7);
// @ts-expect-error the wrong items
peer.use(Inferred).sum(numbers());
// @ts-expect-error the handler gets what the schema gives
runtime.serve(Inferred, { get: (id: string) => id, find: () => 0, sum: () => 0 });

runtime.handle('length', (data) => String(data.length));
runtime.handle(
  'echo',
  (items) =>
    items[Symbol.asyncIterator]()
      .next()
      .then(() => items),
  { input: 'stream' },
);
// @ts-expect-error items are no Buffer
runtime.handle('length', (data: Buffer) => String(data.length), { input: 'stream' });
// @ts-expect-error a number is no data
runtime.handle('numbers', numbers);

const reply = await peer.call('frame', await runtime.loan(1), { borrow: true });
reply.release();
for await (const { release } of peer.subscribe('frames', { borrow: true })) release();
runtime.handle('frames', (items) => items, { input: 'stream', borrow: true });
const undecided = { borrow: Boolean(reply) };
// @ts-expect-error it may give a Buffer or a loan
await peer.call('frame', '', undecided);
// @ts-expect-error the same
peer.subscribe('frames', undecided);
