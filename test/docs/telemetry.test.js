import { SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { register } from 'prom-client';
import { metrics } from '../../dist/examples/telemetry/metrics.js';
import { tracing } from '../../dist/examples/telemetry/tracing.js';
import { assert, collect, rejects, sleep, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';

async function serve(t, interceptor) {
  const { runtime, near, listener } = await t.local();
  for (const each of [runtime, near]) each.intercept(interceptor);
  near.handle('back', () => Promise.reject(Object.assign(new Error('no'), { code: 'E_NO' })));
  runtime.handle('tokens', async function* (_, { peer }) {
    yield await sleep(1, 'a');
    await rejects(peer.call('back'), 'ERR_REMOTE');
    yield await sleep(50, 'b');
  });
  return near.client(listener.address);
}

test('the tracing example makes one trace of a stream and of the call that its generator makes', async (t) => {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  const client = await serve(t, tracing);
  const root = await trace.getTracer('test').startActiveSpan('root', async (span) => {
    assert.deepEqual(await collect(client.callStream('tokens')), ['a', 'b']);
    return span;
  });
  await until(() => exporter.getFinishedSpans().length === 4);
  const chain = [];
  for (
    let span = root;
    chain.length < 4;
    chain.push([span.name, SpanKind[span.kind], SpanStatusCode[span.status.code]])
  )
    span = exporter.getFinishedSpans().find((child) => child.parentSpanContext.spanId === span.spanContext().spanId);
  assert.deepEqual(chain, [
    ['tokens', 'CLIENT', 'UNSET'],
    ['tokens', 'SERVER', 'UNSET'],
    ['back', 'CLIENT', 'ERROR'],
    ['back', 'SERVER', 'ERROR'],
  ]);
});

test('the metrics example counts calls by their outcome, and times a stream to its end', async (t) => {
  await collect((await serve(t, metrics)).callStream('tokens'));
  await until(async () => (await register.metrics()).match(/_count/g).length === 4);
  const text = await register.metrics();
  assert.deepEqual(text.match(/(?<=_count).*/g).sort(), [
    '{side="client",method="back",code="ERR_REMOTE"} 1',
    '{side="client",method="tokens",code="OK"} 1',
    '{side="server",method="back",code="E_NO"} 1',
    '{side="server",method="tokens",code="OK"} 1',
  ]);
  for (const [, seconds] of text.matchAll(/_sum.*tokens.* (.*)/g)) assert.ok(seconds > 0.045, seconds);
});

run();
