// Unary calls over a Unix socket, with bytes as they are: no time goes to protobuf.
import { tmpdir } from 'node:os';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import type { Client, Contender, Respond, Spec } from './contender.js';

const PATH = '/bench.Echo/Echo';
export const same = (bytes: Buffer): Buffer => bytes;

/** Resolves to its address. */
export async function bind(server: grpc.Server): Promise<string> {
  const address = `unix:${tmpdir()}/ringlane-bench-${process.pid}.sock`;
  await promisify(server.bindAsync.bind(server))(address, grpc.ServerCredentials.createInsecure());
  process.on('exit', () => server.forceShutdown());
  return address;
}

export const contender: Contender = {
  serve(_spec: Spec, respond: Respond): Promise<string> {
    const server = new grpc.Server();
    const echo: grpc.handleUnaryCall<Buffer, Buffer> = (call, done) => done(null, respond(call.request) as Buffer);
    server.register(PATH, echo, same, same, 'unary');
    return bind(server);
  },

  async connect(_spec: Spec, address: string): Promise<Client> {
    const client = new grpc.Client(address, grpc.credentials.createInsecure());
    return {
      roundTrip: (data: Buffer) =>
        new Promise((resolve, reject) => {
          client.makeUnaryRequest(PATH, same, same, data, (error, answer) =>
            answer ? resolve(answer) : reject(error),
          );
        }),
      flood: () => Promise.reject(new Error('a unary call always has an answer')),
    };
  },
};
