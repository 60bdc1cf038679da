import { createRuntime, defineService, type Service } from 'ringlane';
import { checkTransport } from '../trials/trial.js';
import { ITEM, type ServiceClient, type ServiceContender, type User, userOf } from './service.js';

function usersOf(variant: string | undefined): Service<{ get(query: { id: number }): User }> {
  return defineService('users', variant === 'json' ? { codec: 'json' } : {});
}

function* items(count: Buffer): Generator<Buffer> {
  for (let left = Number(count); left > 0; left--) yield ITEM;
}

async function* asyncItems(count: Buffer): AsyncGenerator<Buffer> {
  for (let left = Number(count); left > 0; left--) yield ITEM;
}

/**
 * The variant 'async' streams from an async generator to `for await`. Otherwise it is a plain one to `forEach`.
 * The variant 'json' has that codec in place of the default.
 */
export const contender: ServiceContender = {
  async serve(variant: string | undefined): Promise<string> {
    const runtime = await createRuntime();
    runtime.serve(usersOf(variant), { get: ({ id }) => userOf(id) });
    runtime.handle('items', variant === 'async' ? asyncItems : items);
    return (await runtime.listen()).address;
  },

  async connect(address: string, variant: string | undefined): Promise<ServiceClient> {
    const client = (await createRuntime()).client(address);
    await client.ready();
    checkTransport(client.peers[0]);
    const users = client.use(usersOf(variant));
    return {
      get: (query) => users.get(query),
      async stream(count: number, onItem: (item: Buffer) => void): Promise<void> {
        const answer = client.callStream('items', String(count));
        if (variant === 'async') for await (const item of answer) onItem(item);
        else await answer.forEach(onItem);
      },
    };
  },
};
