import { createRuntime } from 'ringlane';
import { type FleetContender, TIMEOUT_MS } from './fleet.js';

export const contender: FleetContender = {
  async serve(handler: () => Promise<string>): Promise<string> {
    const runtime = await createRuntime();
    runtime.handle('get', handler);
    return (await runtime.listen()).address;
  },

  async connect(addresses: string[]): Promise<() => Promise<string>> {
    const client = (await createRuntime()).client(addresses, { timeout: TIMEOUT_MS });
    await client.ready();
    return () => client.call('get').then(String);
  },
};
