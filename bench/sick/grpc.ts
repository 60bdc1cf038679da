// Round robin with outlier detection. By default that is off, and looks every 10 s. Here it is as quick as ringlane's.
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import { same } from '../contenders/grpc.js';
import { type FleetContender, TIMEOUT_MS } from './fleet.js';

const PATH = '/Fleet/Get';
const OUTLIER_DETECTION = {
  interval: { seconds: 0, nanos: 250e6 },
  base_ejection_time: { seconds: 2, nanos: 0 },
  max_ejection_time: { seconds: 6, nanos: 0 },
  max_ejection_percent: 50,
  failure_percentage_ejection: { threshold: 50, minimum_hosts: 3, request_volume: 5 },
  child_policy: [{ round_robin: {} }],
};

export const contender: FleetContender = {
  async serve(handler: () => Promise<string>): Promise<string> {
    const server = new grpc.Server();
    const get: grpc.handleUnaryCall<Buffer, Buffer> = (_, done) =>
      void handler().then((answer) => done(null, Buffer.from(answer)), done);
    server.register(PATH, get, same, same, 'unary');
    return `127.0.0.1:${await promisify(server.bindAsync.bind(server))('127.0.0.1:0', grpc.ServerCredentials.createInsecure())}`;
  },

  async connect(addresses: string[]): Promise<() => Promise<string>> {
    const client = new grpc.Client(`ipv4:${addresses.join()}`, grpc.credentials.createInsecure(), {
      'grpc.enable_http_proxy': 0,
      'grpc.service_config': JSON.stringify({ loadBalancingConfig: [{ outlier_detection: OUTLIER_DETECTION }] }),
    });
    return () =>
      new Promise((resolve, reject) => {
        const options = { deadline: Date.now() + TIMEOUT_MS };
        client.makeUnaryRequest(PATH, same, same, Buffer.alloc(0), options, (error, answer) =>
          answer ? resolve(String(answer)) : reject(error),
        );
      });
  },
};
