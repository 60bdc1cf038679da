// Over a Unix socket. Typed calls use protobuf.js's generated coders directly, without proto-loader's conversions, and
// a stream's items are bytes as they are.
import { once } from 'node:events';
import grpc from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import { bind, same } from '../contenders/grpc.js';
import { ITEM, type ServiceClient, type ServiceContender, type User, userOf } from './service.js';

const { root } = protobuf.parse(`
  syntax = "proto3";
  message Query { uint32 id = 1; }
  message User { uint32 id = 1; string name = 2; string email = 3; bool active = 4; }`);

function coderOf<T extends object>(name: string): { encode(value: T): Buffer; decode(bytes: Buffer): T } {
  const type = root.lookupType(name);
  return { encode: (value) => type.encode(value).finish() as Buffer, decode: (bytes) => type.decode(bytes) as T };
}

const query = coderOf<{ id: number }>('Query');
const user = coderOf<User>('User');

export const contender: ServiceContender = {
  serve(): Promise<string> {
    const server = new grpc.Server({ 'grpc.enable_channelz': 0 });
    const get: grpc.handleUnaryCall<{ id: number }, User> = (call, done) => done(null, userOf(call.request.id));
    const items: grpc.handleServerStreamingCall<Buffer, Buffer> = async (call) => {
      for (let left = Number(call.request); left > 0; left--) if (!call.write(ITEM)) await once(call, 'drain');
      call.end();
    };
    server.register('/Users/Get', get, user.encode, query.decode, 'unary');
    server.register('/Users/Items', items, same, same, 'serverStream');
    return bind(server);
  },

  async connect(address: string): Promise<ServiceClient> {
    const client = new grpc.Client(address, grpc.credentials.createInsecure(), { 'grpc.enable_channelz': 0 });
    return {
      get: (given) =>
        new Promise((resolve, reject) => {
          client.makeUnaryRequest('/Users/Get', query.encode, user.decode, given, (error, answer) =>
            answer ? resolve(answer) : reject(error),
          );
        }),
      async stream(count: number, onItem: (item: Buffer) => void): Promise<void> {
        const call = client.makeServerStreamRequest('/Users/Items', same, same, Buffer.from(String(count)));
        await once(call.on('data', onItem), 'end');
      },
    };
  },
};
