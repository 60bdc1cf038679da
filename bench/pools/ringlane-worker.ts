import { defineService, type Runtime } from 'ringlane';
import { type User, userOf } from '../services/service.js';
import { compute } from './tasks.js';

export const Users = defineService<{ get(query: { id: number }): User }>('users');

export default function setUp(runtime: Runtime): void {
  runtime.handle('echo', (data) => data);
  runtime.handle('compute', (number) => {
    number.writeInt32LE(compute(number.readInt32LE()));
    return number;
  });
  runtime.handle('bump', (frame) => frame.fill(frame[0] + 1, 0, 1), { borrow: true });
  runtime.serve(Users, { get: ({ id }) => userOf(id) });
}
