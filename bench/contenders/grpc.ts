// Unary calls over a Unix socket, with bytes as they are: no time goes to protobuf.
import { tmpdir } from 'node:os';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import type { Client, Contender, Respond, Spec } from './contender.js';

const PATH = '/bench.Echo/Echo';
export const same = (bytes: Buffer): Buffer => bytes;
/** For the one server that a trial's process has or starts. */
export const ADDRESS: string = `unix:${tmpdir()}/ringlane-bench-${process.pid}.sock`;

/** Resolves to its address. */
export async function bind(server: grpc.Server): Promise<string> {
  await promisify(server.bindAsync.bind(server))(ADDRESS, grpc.ServerCredentials.createInsecure());
  process.on('exit', () => server.forceShutdown());
  return ADDRESS;
}

/** Returns a function that makes one call of the echo server at `address`. */
export function dialEcho(address: string, options?: grpc.ClientOptions): (data: Buffer) => Promise<Buffer> {
  const client = new grpc.Client(address, grpc.credentials.createInsecure(), options);
  return (data) =>
    new Promise((resolve, reject) => {
      client.makeUnaryRequest(PATH, same, same, data, (error, answer) => (answer ? resolve(answer) : reject(error)));
    });
}

export const contender: Contender = {
  serve(_spec: Spec, respond: Respond): Promise<string> {
    const server = new grpc.Server();
    const echo: grpc.handleUnaryCall<Buffer, Buffer> = (call, done) => done(null, respond(call.request) as Buffer);
    server.register(PATH, echo, same, same, 'unary');
    return bind(server);
  },

  async connect(_spec: Spec, address: string): Promise<Client> {
    return {
      roundTrip: dialEcho(address),
      flood: () => Promise.reject(new Error('a unary call always has an answer')),
    };
  },
};
