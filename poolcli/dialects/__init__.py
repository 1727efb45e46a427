"""One module of data for each framework. Nothing past `request` knows them, but to name one."""

from poolcli.dialects import (
    dfdx,
    etl,
    flax,
    jittor,
    mlx,
    mxnet,
    ncnn,
    onnx,
    openvino,
    paddle,
    tensorflow,
    tflite,
    tinygrad,
    torch,
    tosa,
)

DIALECTS = {
    dialect.name: dialect
    for dialect in (
        dfdx.DFDX,
        etl.ETL,
        etl.ETL_CUDNN,
        jittor.JITTOR,
        mxnet.MXNET,
        torch.TORCH,
        onnx.ONNX,
        tensorflow.TENSORFLOW,
        tflite.TFLITE,
        tosa.TOSA,
        flax.FLAX,
        openvino.OPENVINO,
        ncnn.NCNN,
        paddle.PADDLE,
        mlx.MLX,
        tinygrad.TINYGRAD,
    )
}
