// A span for each call at each end, and OpenTelemetry's context carried between them: runtime.intercept(tracing).
import { context, propagation, type Span, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import type { Interceptor } from 'ringlane';

const tracer = trace.getTracer('ringlane');

function follow<T>(span: Span, ended: Promise<unknown>, next: () => T): T {
  void ended.then((error) => span.setStatus({ code: error ? SpanStatusCode.ERROR : SpanStatusCode.UNSET }).end());
  return next();
}

export const tracing: Interceptor = {
  call: ({ method, meta, ended }, next) =>
    tracer.startActiveSpan(method, { kind: SpanKind.CLIENT }, (span) => {
      propagation.inject(context.active(), meta);
      return follow(span, ended, next);
    }),
  handle({ method, meta, ended }, next) {
    const parent = propagation.extract(context.active(), meta);
    return tracer.startActiveSpan(method, { kind: SpanKind.SERVER }, parent, (span) => follow(span, ended, next));
  },
};
