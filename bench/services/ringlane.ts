import { createRuntime, defineService } from 'ringlane';
import { ITEM, type ServiceClient, type ServiceContender, type User, userOf } from './service.js';

const Users = defineService<{ get(query: { id: number }): User }>('users', { codec: 'json' });

export const contender: ServiceContender = {
  async serve(): Promise<string> {
    const runtime = await createRuntime();
    runtime.serve(Users, { get: ({ id }) => userOf(id) });
    runtime.handle('items', async function* (count) {
      for (let left = Number(count); left > 0; left--) yield ITEM;
    });
    return (await runtime.listen()).address;
  },

  async connect(address: string): Promise<ServiceClient> {
    const client = (await createRuntime()).client(address);
    await client.ready();
    if (client.peers[0].transport !== 'ucx-shm') throw new Error(`got ${client.peers[0].transport}`);
    const users = client.use(Users);
    return {
      get: (query) => users.get(query),
      async stream(count: number, onItem: (item: Buffer) => void): Promise<void> {
        for await (const item of client.callStream('items', String(count))) onItem(item);
      },
    };
  },
};
